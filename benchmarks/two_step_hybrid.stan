// An independent implementation of TwoStepHybrid and its default priors, to validate the kernel and
// the sampler. It reads the published codes: 0 is missed, and choice c commonly leads to state c + 1.
data {
  int N;
  int T;
  int G;
  array[N] int group;
  array[N, T] int choice1;
  array[N, T] int state;
  array[N, T] int choice2;
  array[N, T] int reward;
}
parameters {
  // Columns: alpha, lambda, omega (logit); beta1, beta2 (log); stickiness.
  matrix[G, 6] group_mean;
  row_vector<lower=0>[6] pooled_sd;
  array[6] sum_to_zero_vector[G] log_ratio;
  matrix[N, 6] z;
}
transformed parameters {
  matrix[G, 6] group_spread;
  for (j in 1:6) group_spread[:, j] = pooled_sd[j] * exp(log_ratio[j]);
}
model {
  for (g in 1:G) group_mean[g] ~ normal([0, 0, 0, 1, 1, 0], [1.5, 1.5, 1.5, 1, 1, 1.5]);
  pooled_sd ~ normal(0, [1.5, 1.5, 1.5, 1, 1, 1]);
  for (j in 1:6) log_ratio[j] ~ normal(0, 0.4);
  to_vector(z) ~ std_normal();

  for (i in 1:N) {
    row_vector[6] unconstrained = group_mean[group[i]] + group_spread[group[i]] .* z[i];
    real alpha = inv_logit(unconstrained[1]);
    real lambda = inv_logit(unconstrained[2]);
    real beta_mb = exp(unconstrained[4]) * inv_logit(unconstrained[3]) * (0.7 - 0.3);
    real beta_mf = exp(unconstrained[4]) * inv_logit(-unconstrained[3]);
    real beta2 = exp(unconstrained[5]);
    array[2] real q1 = {0.0, 0.0};
    array[2, 2] real q2 = {{0.0, 0.0}, {0.0, 0.0}};
    vector[2 * T] logits;
    array[2 * T] int second_option;
    int n = 0;
    int previous_choice = 0;
    for (t in 1:T) {
      int c = choice1[i, t];
      int s = state[i, t] - 1;
      int b = choice2[i, t];
      if (c == 0) continue;
      n += 1;
      logits[n] = beta_mb * (fmax(q2[2, 1], q2[2, 2]) - fmax(q2[1, 1], q2[1, 2]))
                  + beta_mf * (q1[2] - q1[1]) + unconstrained[6] * ((previous_choice == 2) - (previous_choice == 1));
      second_option[n] = c - 1;
      previous_choice = c;
      if (s < 1 || b == 0) continue;
      n += 1;
      logits[n] = beta2 * (q2[s, 2] - q2[s, 1]);
      second_option[n] = b - 1;
      real stage2_error = reward[i, t] - q2[s, b];
      q1[c] += alpha * (q2[s, b] - q1[c] + lambda * stage2_error);
      q2[s, b] += alpha * stage2_error;
    }
    second_option[1:n] ~ bernoulli_logit(logits[1:n]);
  }
}
