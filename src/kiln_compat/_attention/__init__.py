"""flash_attn_varlen_func, and the parts of it that vendors share."""
