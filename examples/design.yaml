# examples/demand.csv comes from: clusterman generate-data -i examples/design.yaml -o examples/demand.csv --seed 1
system_metrics:
  cpus_allocated|cluster=prod,pool=web.kubernetes:
    start_time: 2026-03-02T00:00:00Z
    end_time: 2026-03-09T00:00:00Z
    frequency: 5m
    values: {distribution: gauss, params: {mu: 420, sigma: 6}}
    daily: {amplitude: 240, peak_hour: 14, weekend: 0.7}
    spikes: {per_day: 1.5, height: 130, minutes: 40}
