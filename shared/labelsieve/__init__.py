"""labelsieve"""
