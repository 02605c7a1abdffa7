from rondel._reductions import Compressor as Compressor
from rondel.tensorflow import Compression as Compression
