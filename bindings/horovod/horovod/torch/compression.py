from rondel._compressors import Compressor as Compressor
from rondel.torch import Compression as Compression
