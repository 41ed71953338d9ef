"""The built-in claims, by subject."""

from probreg.claims.builtin import (
    informative_priors,
    likelihood,
    misstatements,
    prediction_error,
    reference_posterior,
    repeated_sampling,
    updating,
)

CLAIM_GROUPS = {
    "The likelihood": likelihood.CLAIM_GROUP,
    "Repeated sampling": repeated_sampling.CLAIM_GROUP,
    "Prediction error": prediction_error.CLAIM_GROUP,
    "The reference posterior and the three back ends": reference_posterior.CLAIM_GROUP,
    "Informative priors": informative_priors.CLAIM_GROUP,
    "Updating, and a known σ": updating.CLAIM_GROUP,
    "Misstatements": misstatements.CLAIM_GROUP,
}
BUILTIN_CLAIMS = {claim.id: claim for group in CLAIM_GROUPS.values() for claim in group}
