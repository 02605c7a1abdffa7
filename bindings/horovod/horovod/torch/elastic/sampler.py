"""The sampler for elastic training."""

from rondel.torch.elastic import ElasticSampler as ElasticSampler
