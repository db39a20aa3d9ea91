"""Pretrained encoders, frozen and tuned, beside SetFit and cleanlab."""
