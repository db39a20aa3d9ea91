"""River, scikit-activeml and Vowpal Wabbit against labelsieve. docs/peers.md gives the method."""
