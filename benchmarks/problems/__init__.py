"""Seeded generators of problems. Defaults were tuned on seeds below 1,000, and are scored on later ones."""
