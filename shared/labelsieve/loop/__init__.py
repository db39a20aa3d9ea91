"""The loop: plain synchronous code, with the clock and the random generator passed in."""
