/* The machine's limit: simkit's forgetting update as plain C, for one regression and for eight at once. */
#define N 8
#define LANES 8

#define UPDATE(name, real)                                                              \
    void name(long rows, const real *x, const real *y, double forgetting, real *theta)  \
    {                                                                                   \
        real factor[N][N] = {0}, precision[N] = {0}, location[N] = {0}, row[N];         \
        real zero = {0};                                                                \
        for (long t = 0; t < rows; t++) {                                               \
            real target = y[t], weight = zero + 1;                                      \
            for (int k = 0; k < N; k++) row[k] = x[t * N + k];                          \
            for (int k = N - 1; k >= 0; k--) {                                          \
                real pivot = row[k], old = forgetting * precision[k] + 1e-300;          \
                precision[k] = old + weight * pivot * pivot;                            \
                real inverse = 1 / precision[k], keep = old * inverse;                  \
                real take = weight * pivot * inverse;                                   \
                weight *= keep;                                                         \
                for (int i = 0; i < k; i++) {                                           \
                    real entry = factor[k][i];                                          \
                    factor[k][i] = keep * entry + take * row[i];                        \
                    row[i] -= pivot * entry;                                            \
                }                                                                       \
                real entry = location[k];                                               \
                location[k] = keep * entry + take * target;                             \
                target -= pivot * entry;                                                \
            }                                                                           \
        }                                                                               \
        for (int k = 0; k < N; k++) {                                                   \
            theta[k] = location[k];                                                     \
            for (int i = 0; i < k; i++) theta[k] -= factor[k][i] * theta[i];            \
        }                                                                               \
    }

typedef double vector __attribute__((vector_size(8 * LANES), aligned(8)));
UPDATE(scalar, double)
UPDATE(vectorised, vector)
