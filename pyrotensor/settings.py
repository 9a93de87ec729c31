"""Every tuned constant, with its reason. Nothing here is public.

`experiments/ablation.py` switches each off in turn, and docs/constants.md has what that costs. Code reads
them as `settings.NAME` when it needs them, so that the experiment can change one.
"""

# The start of a whole fit. A product of zero-mean factors is a saddle, with local optima around it.
WIDEST_UNIT = 4.0  # in stds of what the biases leave. The priors would drown anything far below their unit
SPECTRAL_ITERATIONS = 20  # toward the residuals' leading vectors, which show the factors' signs
SPECTRAL_CLIP = 3.0  # standard deviations, beyond which one residual would be a leading vector by itself
SPECTRAL_SAMPLE = 2**18  # entries. Of more, a sample of the columns shows the same directions sooner
WARM_SWEEPS = 10  # of least squares, in which the factors grow before any variance can shrink them
WARM_CONFIDENCE = 10.0  # how much more than is due those sweeps trust the data, so that the priors give way
STARTS = 8  # at most, because few entries leave local optima
START_AGREEMENT = 0.02  # nats an entry, within which two starts share an optimum and end the search

# The race of a sampler's chains, which also starts the other methods on a small CP.
SEARCH_BUDGET = 1.2e9  # nanoseconds, as a plan counts them, and half of that where no component may hide
HIDING = 10  # entries over the root of the number of cells, below which one may
STAGE, STAGES = 40, 32  # its sweeps between two looks at the chains, and the most such looks
COOLING = 16  # sweeps of a fresh chain before it gets the race's momentum, which would fling its rows far
REDRAWS = 2 / 3  # the share of a stuck chain's new tries that keep all its components but one
INTERPOLATING = 0.75  # free numbers for each entry, from which no chain counts as better than another
LED_RACE = 0.25  # of SEARCH_BUDGET, after a search under Gaussian noise, whose sweeps are cheaper
RACERS = 4  # chains at least, if the budget allows
SEARCH_OVERRELAXATION = 0.97  # how far beyond its conditional mean a draw lands, which acts as momentum
OVERRELAXATION = 0.7  # the same after the race, where more would leave the noise slow to mix
FARTHEST_DRAW = 5.0  # mean deviations, or four of a Gaussian's stds, of a predictor behind a log link

# Sweeps.
MOMENTUM_LAG = 3  # sweep k goes on by k / (k + this) of the last step, as Nesterov's method does
TOLERANCE = 1e-3  # nats an entry, within which a score has levelled off. Large fits creep on for long
SURROGATE_STEP = 0.6  # of the way to a likelihood's new Gaussian, whose curvature can vanish beside a kink
SWING = 0.01  # nats an entry, by which a sweep of EP may lower its score before its steps are shortened
PRUNE_EVERY = 10  # sweeps. Two components that share one's work are each needed until one is dropped

# The default method. cmm would bend the factors to a few entries.
SAMPLED_WORK = 5e6  # nanoseconds of one chain's sweep, as a plan counts them, up to which it is the sampler
SMALL_TABLE = 10_000  # entries, up to which a fit can afford several starts, and a stream keeps them
RICH_ENTRIES = 6  # for each number in the tables, from which their mode is near their mean
FEW_ENTRIES = 10  # for each number in the factors. A stream starts again until it has had so many
EP_ENTRIES = 250_000  # at most. On more, ep is far slower

# Tables of several variables.
# The prior of each one's noise counts for twice the first number of values, whose variance is the second
# times what a naive model leaves. Under a vaguer one, a variable with few values would seem to have no noise.
VARIABLE_NOISE = (2.0, 0.1)

# Samplers.
ROUNDING = 0.1  # of its std, by which rounding the stored draws may move a predictor. Files shrink sixfold

# Absent cells as zeros.
ZEROS_RATIO = 25.0  # the weight of all of them, over that of the events. Lighter ones leave fewer components

# Processes in time.
HELD_BIAS_VARIANCE = 0.003  # of its prior's, in the start that leaves drifting main effects to the process
KERNEL_STEP = 0.6  # in the log of a lengthscale or a std, at most, so that a sweep is seldom redone
KERNEL_STEP_GROWTH = 1.3  # while the slope keeps its sign, so that a distant peak is reached soon

# The start of a stream, which cannot go back. Steps are uniform, in standard deviations of the prior.
ROW_STEP = (-0.1, 0.7)  # of a new row, mostly upward, so that a product's terms do not cancel
MEAN_STEP = (0.2, 0.6)  # of a learned mean of rows, which lifts all of them off the saddle
ROW_PRECISION = 4.0  # of rows at first, as a multiple of their prior's. Vague rows hide each other
BIAS_PRECISION = 100.0  # the same for biases, which would take the main effects that lift the factors
FIRST_NOISE_PRECISION = 10.0  # over the values' variance, or the noise explains all. A guide starts there too
NOISE_FADING = 2  # the power by which early evidence of the noise and the level fades. It shows only youth
RICH_BATCH = 4  # entries a row, from which a first batch can afford the start of a whole fit

# A stream's batches. The more it knows, the less the entries of one batch say about each other.
BATCH_SIZE = 4096  # entries. Larger batches need more sweeps, and learn the priors less often
BATCH_TOLERANCE = 0.001  # nats an entry, within which a batch's sweeps have settled
LONG_STREAM = 2**19  # entries, from which batches grow, to save what each costs whatever its size
BATCH_SHARE = 8  # a batch is then up to one part in this many of the entries before it
REVISITS = 40  # sweeps of a rich or only first batch while it teaches the priors, or counts come out too high

# Networks and other functions.
DESCENT_STEPS = 200  # of L-BFGS at the start. One block at a time, a function's operands would creep
DESCENT_BUDGET = 2_000_000  # entries of all those steps together
TANGENT_MISS = 0.25  # of a tangent's squared rise, by which a row may miss it before its move is halved
NEWTON_ITERATIONS = 3  # of conjugate gradients. More fit a stream's first batches too closely
WEIGHT_STEP = 0.9  # the first weights in a stream. At zero, a network has no slope in its rows
LINKED_WEIGHT_STEP = 2.0  # the same behind a link such as the probit, where f must span several units
NETWORK_NOISE_PRECISION = 3.0  # at first, under which a network's steps stay near its tangent
NETWORK_SWEEPS = 2  # for each entry a row. More overfit rows that have few entries

# Latent classes, whose likelihood has many local optima.
MIXTURE_STARTS = 16  # at most
MIXTURE_BUDGET = 2**23  # cells times classes, of all the starts together
MIXTURE_FIRST_STEPS = 12  # of each start, after which the worse half can be told from the better

# Stochastic variational inference, and NUTS.
GUIDE_WIDTH = 0.1  # a guide's first std, as a share of its prior's. A vague one collapses
POINT_STEP = 0.5  # of inducing inputs from their prior's mean, without which all would be equal
FUNCTION_SAMPLE = 30_000  # entries, on which a function's guide warms up
LOCAL_DRAWS = 64  # of a vector that all entries read. One draw would push all of them the same way
SVI_STEP = 0.05  # Adam's first. Its default takes thousands of steps to go anywhere
SVI_WINDOW = 100  # steps whose ELBOs are averaged, so that their noise does not pass for a plateau
SVI_HALVINGS = 4  # of the step size, after which the noise of the steps is gone
SVI_BATCH = 2**15  # entries a step, so that a step's cost does not grow with the table
SVI_FUNCTION_BATCH = 2**11  # the same for a function, whose entries cost far more
NUTS_DEPTH = 7  # a draw takes at most 2 to this power steps. Factors that trade scales would take every one
