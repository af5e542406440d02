"""What leaves a store: exports, sheets, differences, and the answers about single nodes."""
