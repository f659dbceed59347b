# The forecast's request includes spare capacity, so the pool adds none.
autoscale_signal:
  type: forecast
  parameters:
    max_unmet: 0.001
    join_seconds: 300
autoscaling:
  setpoint: 1
  target_capacity_margin: 0
scaling_limits:
  max_weight_to_remove: 10000
  max_tasks_to_kill: 200
