# For `clusterman simulate --pods`: one direct group with four instance types, and consolidation.
autoscaling:
  setpoint: 0.9
scaling_limits:
  max_tasks_to_kill: 100
consolidation:
  enabled: true
simulation:
  groups:
  - {direct_group: nodes, name: c6a.2xlarge, cpus: 7.9, mem: 14800, price: 0.306}
  - {direct_group: nodes, name: r6a.2xlarge, cpus: 7.9, mem: 62500, price: 0.4536}
  - {direct_group: nodes, name: c6a.12xlarge, cpus: 47.8, mem: 92000, price: 1.836}
  - {direct_group: nodes, name: r6a.12xlarge, cpus: 47.8, mem: 378000, price: 2.7216}
