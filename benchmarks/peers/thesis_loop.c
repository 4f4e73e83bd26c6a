/* UCB-SCQ and UCB-HCQ for one cost, with budgetrl's sampling and nothing else: no ledger and no regret. */
#include <math.h>
#include <stdint.h>
#include <stdlib.h>

static double uniform(uint64_t *state) {
    uint64_t z = (*state += 0x9E3779B97F4A7C15u);
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9u;
    z = (z ^ (z >> 27)) * 0x94D049BB133111EBu;
    return (int64_t)((z ^ (z >> 31)) >> 11) * 0x1p-53;
}

static long pick(const double *cumulative, long low, long high, double u) {
    while (low < high - 1 && cumulative[low] <= u) low++;
    return low;
}

/* `level` is the price for SCQ and the threshold for HCQ. Returns the steps, and adds the reward to `earned`. */
long run(int hard, long episodes, long H, long S, long A, const double *start, const uint32_t *first,
         const double *cumulative, const uint32_t *next, const double *reward, const double *cost,
         const uint8_t *ends, uint64_t rng, double level, double bonus, double confidence, double *earned) {
    double *Q = malloc(H * S * A * 8), *P = calloc(H * S * A, 8), *V = calloc((H + 1) * S, 8), *C = calloc((H + 1) * S, 8);
    long *N = calloc(H * S * A, 8), steps = 0;
    double beta = 0.5 / H, total = 0;
    char feasible[A];
    for (long i = 0; i < H * S * A; i++) Q[i] = V[i / A] = H;

    for (long k = 0; k < episodes; k++) {
        long s = pick(start, 0, S, uniform(&rng));
        for (long h = 0; h < H; h++) {
            double *q = Q + (h * S + s) * A, *p = P + (h * S + s) * A;
            long a = hard ? -1 : 0;
            if (hard) {
                for (long b = 0; b < A; b++)
                    if ((feasible[b] = p[b] <= level) && (a < 0 || q[b] > q[a])) a = b;
                if (a < 0) {
                    for (long b = a = 0; b < A; b++) if (p[b] < p[a]) a = b;
                    feasible[a] = 1;
                }
            } else {
                for (long b = 1; b < A; b++) if (q[b] > q[a]) a = b;
            }
            long row = pick(cumulative, first[s * A + a], first[s * A + a + 1], uniform(&rng));
            long later = (h + 1) * S + next[row];
            double t = ++N[(h * S + s) * A + a], alpha = 1 / (1 - beta + beta * t);
            double future = ends[row] ? 0 : V[later], best = -INFINITY;
            if (hard) {
                double shrink = 1 / sqrt(t), least = INFINITY;
                q[a] = (1 - alpha) * q[a] + alpha * (reward[row] + future + bonus * shrink);
                p[a] = (1 - alpha) * p[a] + alpha * (cost[row] + (ends[row] ? 0 : C[later]) - level * confidence * shrink);
                for (long b = 0; b < A; b++)
                    if (feasible[b]) best = q[b] > best ? q[b] : best, least = p[b] < least ? p[b] : least;
                C[h * S + s] = least > 0 ? least : 0;
            } else {
                q[a] = (1 - alpha) * q[a] + alpha * (reward[row] - level * cost[row] + future + bonus / sqrt(t));
                for (long b = 0; b < A; b++) best = q[b] > best ? q[b] : best;
            }
            V[h * S + s] = best < H ? best : H;
            total += reward[row], steps++, s = next[row];
            if (ends[row]) break;
        }
    }
    free(Q), free(P), free(V), free(C), free(N);
    *earned = total;
    return steps;
}
