"""HTML for the status page and the simulation report: their templates, and the chart that both use."""
