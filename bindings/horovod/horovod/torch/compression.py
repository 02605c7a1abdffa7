from rondel.torch import Compression as Compression
from rondel.torch._compression import Compressor as Compressor
