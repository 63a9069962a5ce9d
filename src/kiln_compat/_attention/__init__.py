"""The parts of flash_attn_varlen_func that vendors share."""
