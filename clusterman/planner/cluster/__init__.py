"""Several pools in one cluster: which buys for a pod, and what they lend to and take from each other."""
