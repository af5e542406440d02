"""Options: small frozen dataclasses, checked once. Lower layers trust what they receive."""
