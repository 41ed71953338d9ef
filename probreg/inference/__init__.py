"""Contrasts, marginal means, marginal effects and ANOVA: each is inference on some Lθ."""
