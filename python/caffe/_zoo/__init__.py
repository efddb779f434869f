"""Pretrained weights: where they are published, and how they are fetched and kept."""
