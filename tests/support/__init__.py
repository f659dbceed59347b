"""Builders, stand-ins, contracts and the lab, for every suite and the benchmarks."""
