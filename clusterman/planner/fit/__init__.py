"""Where the scheduler could place a pod."""
