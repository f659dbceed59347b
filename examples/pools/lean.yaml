autoscaling:
  setpoint: 0.92
  target_capacity_margin: 0.03
simulation:
  groups:
    - {name: on-demand, cpus: 8, mem: 32768, price: 0.384}
