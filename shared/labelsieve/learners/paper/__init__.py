"""Bouguelia, Belaïd and Belaïd (2015), "Stream-based Active Learning in the Presence of Label Noise"."""

from labelsieve.learners.paper.learner import PaperLearner

__all__ = ["PaperLearner"]
