# Writes wages.csv and r.txt: Rscript wages.R
set.seed(1)
n <- 60
d <- data.frame(
  experience = round(runif(n, 0, 30), 1),
  x2 = round(rnorm(n, 50, 9)),
  region = sample(c("East", "North West", "South"), n, TRUE),
  grade = sample(c(4, 6, 8), n, TRUE),
  union = sample(c("No", "Yes"), n, TRUE),
  firm = sample(12, n, TRUE)
)
d$wage <- round(with(d, 1500 + 42 * experience - 6 * x2 - 130 * (region == "South") +
  25 * grade + rnorm(n, 0, 60 + 9 * experience)), 2)
d$x2[c(3, 17)] <- NA
write.csv(d, "wages.csv", row.names = FALSE, quote = FALSE)

options(useFancyQuotes = FALSE)
sink("r.txt")
m <- lm(wage ~ poly(experience, 2, raw = TRUE) + log(x2) + factor(grade) * union + I(x2^2), d)
print(summary(m))
print(anova(m))
print(confint(m, level = 0.8))
print(m)
sink()
