"""The one sampler and the one filter, over a general sparse mixture of HMMs."""
