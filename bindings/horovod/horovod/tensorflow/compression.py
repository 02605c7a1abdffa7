from rondel._compressors import Compressor as Compressor
from rondel.tensorflow import Compression as Compression
