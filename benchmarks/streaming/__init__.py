"""The learner service on a real broker: python -m benchmarks.streaming"""
