"""What a sweep tries next: the space, the sampler, the queue and the pruner."""
