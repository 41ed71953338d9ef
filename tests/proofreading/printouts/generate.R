# Prints each model of DIRECTORY/models.csv in many formats: Rscript generate.R DIRECTORY
directory <- commandArgs(TRUE)[1]
options(width = 100)
robust <- function(m, type) sandwich::vcovHC(m, type = type)
marginal_means <- function(m) emmeans::emmeans(m, names(m$xlevels)[1])
formats <- alist(
  summary = summary(m), print = m, coef = coef(m), confint = confint(m, level = 0.9),
  matrix = round(cbind(coef(summary(m)), confint(m)), 3), glm = summary(glm(f, data = d)),
  anova = anova(m), aov = summary(aov(f, d)), nested = anova(small, m), drop1 = drop1(m, test = "F"),
  car2 = car::Anova(m), car3 = car::Anova(m, type = 3), car_hc3 = car::Anova(m, white.adjust = TRUE),
  car_s = car::S(m), car_brief = car::brief(m), compare_coefs = car::compareCoefs(small, m),
  coeftest = lmtest::coeftest(m, robust(m, "HC1")), coefci = lmtest::coefci(m, vcov. = robust(m, "HC3")),
  tidy = broom::tidy(m, conf.int = TRUE), glance = as.data.frame(broom::glance(m)),
  tidy_anova = broom::tidy(anova(m)), kable = knitr::kable(broom::tidy(m), digits = 3),
  xtable = xtable::xtable(m), xtable_anova = xtable::xtable(anova(m)), arm = invisible(arm::display(m)),
  csv = write.csv(coef(summary(m))), estimatr = summary(estimatr::lm_robust(f, d)),
  parameters = parameters::model_parameters(m),
  stargazer = invisible(stargazer::stargazer(small, m, type = "text")),
  stargazer_latex = invisible(stargazer::stargazer(m, small, header = FALSE)),
  stargazer_ci = invisible(stargazer::stargazer(m, type = "text", ci = TRUE, single.row = TRUE)),
  screenreg = texreg::screenreg(list(small, m)), texreg = texreg::texreg(list(m, small), single.row = TRUE),
  # These are correct too, but most of their numbers are no statistics of the fit.
  other_step = invisible(step(m)), other_vcov = vcov(m), other_vif = car::vif(m),
  other_means = marginal_means(m), other_pairs = pairs(marginal_means(m)),
  other_control = emmeans::contrast(marginal_means(m), "trt.vs.ctrl", infer = TRUE),
  other_consecutive = emmeans::contrast(marginal_means(m), "consec"),
  other_joint = emmeans::joint_tests(m), other_tukey = TukeyHSD(aov(f, d), names(m$xlevels)[1]),
  other_aic = AIC(small, m), other_lrtest = lmtest::lrtest(small, m), other_wald = lmtest::waldtest(small, m),
  other_summaries = list(summary(small), summary(m)), other_data = summary(d),
  other_tests = list(summary(m), lmtest::bptest(m), lmtest::resettest(m), shapiro.test(resid(m))),
  other_correlation = summary(m, correlation = TRUE), other_reordered = anova(lm(reversed, d)),
  other_sum_coding = summary(lm(f, d, contrasts = lapply(m$xlevels, function(levels) "contr.sum"))),
  other_predict = predict(m, head(d), interval = "prediction")
)
models <- read.csv(file.path(directory, "models.csv"))
for (index in seq_len(nrow(models))) {
  d <- read.csv(file.path(directory, paste0(models$name[index], ".csv")), stringsAsFactors = TRUE)
  f <- as.formula(models$formula[index])
  m <- do.call("lm", list(f, quote(d)))
  labels <- attr(terms(m), "term.labels")
  reversed <- reformulate(rev(labels), f[[2]])
  small <- lm(reformulate(c("1", head(labels, -1)), f[[2]]), d)
  for (name in names(formats)) {
    text <- try(suppressMessages(suppressWarnings(capture.output(eval(formats[[name]])))), TRUE)
    path <- file.path(directory, paste0(models$name[index], "-r_", name, ".txt"))
    if (!inherits(text, "try-error")) writeLines(text, path)
  }
}
