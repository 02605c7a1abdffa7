from rondel.tensorflow import Compression as Compression
from rondel.tensorflow._compression import Compressor as Compressor
