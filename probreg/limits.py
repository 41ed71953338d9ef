"""Upper limits on input sizes. Each is checked before the memory or time is spent."""

FORMULA_CHARACTERS = 50_000
FORMULA_NESTING = 30
INTERACTION_ORDER = 6
BASIS_COLUMNS = 100  # the degree of a polynomial, the degrees of freedom of a spline
DESIGN_COLUMNS = 5_000
WIDE_COLUMNS, WIDE_ROWS = 50_000, 2_000  # for ridge and the lasso
DESIGN_CELLS = 1_000_000_000
MAGNITUDE = 1e70  # variances of variances take fourth powers, which must stay finite
CHAINS = 64
STORED_DRAWS = 100_000_000  # draws, tuning included, times the values in each
REPLICATES = 1_000_000_000
PENALTIES = 10_000
