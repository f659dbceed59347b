# Spot instances are preferred, but can be interrupted or unavailable. On-demand instances are the fallback.
autoscaling:
  setpoint: 0.7
simulation:
  groups:
    - {name: spot, cpus: 8, mem: 32768, price: 0.14, priority: 10, interruptions_per_day: 0.3, launch_failure_share: 0.05}
    - {name: on-demand, cpus: 8, mem: 32768, price: 0.384}
