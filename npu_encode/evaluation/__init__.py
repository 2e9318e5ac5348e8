"""Judges models on real data: reads data sets, scores outputs, and finds the first layer that differs."""
