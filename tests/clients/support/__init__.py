"""What the tests share: a cluster, a load balancer, and clients."""
