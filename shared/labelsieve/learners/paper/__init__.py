"""The method of Bouguelia, Belaïd and Belaïd, "Stream-based Active Learning in the Presence of Label Noise"."""

from labelsieve.learners.paper.learner import PaperLearner

__all__ = ["PaperLearner"]
