// Trains a small language model on a text file, in C99 with no framework.
//
//   language_model TEXT [STEPS]
//
// It predicts a word from the four before it. Their embeddings, side by side, go through residual
// gated MLPs, each behind an RMSNorm, and then a head. The products come from a CBLAS, and what
// lies between them from pullback. Activations are bfloat16; weights and their gradients are
// float32.
#include <cblas.h>
#include <ctype.h>
#include <math.h>
#include <omp.h>
#include <pullback/c_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { CONTEXT = 4, WORD_WIDTH = 16, WIDTH = CONTEXT * WORD_WIDTH, HIDDEN = 192, LAYERS = 2 };

// A step adds up the gradients of its micro-batches. Each thread takes whole ones, with a replica
// of the model, so no thread waits for another between two small products.
enum { ROWS = 256, MICRO_BATCHES = 8 };

static void die(const char* subject, const char* problem) {
  fprintf(stderr, "%s: %s\n", subject, problem);
  exit(1);
}

static void check(PullbackStatus status) {
  if (status != PULLBACK_OK) die("pullback", pullback_last_error());
}

/// Everything that the program allocates lasts until it exits.
static void* zeros(size_t count, size_t size) {
  void* memory = calloc(count, size);
  if (memory == NULL) die("calloc", "out of memory");
  return memory;
}

static double uniform(void) { return rand() / (RAND_MAX + 1.0); }

// ---- The text, as words and punctuation marks

typedef struct {
  int length, vocabulary;
  char** words;     // Each one once, in sorted order.
  int32_t* tokens;  // Places in `words`.
} Text;

static int by_spelling(const void* a, const void* b) {
  return strcmp(*(char* const*)a, *(char* const*)b);
}

static Text read_text(const char* path) {
  FILE* file = fopen(path, "rb");
  const long bytes = file != NULL && fseek(file, 0, SEEK_END) == 0 ? ftell(file) : -1;
  if (bytes < 0 || bytes > 1 << 28) die(path, "expected a readable file of up to 256 MiB");
  rewind(file);

  Text text = {0};
  char** pieces = zeros(bytes + 1, sizeof(char*));
  char* end = zeros(2 * bytes + 1, 1);
  bool in_word = false;
  for (int c; (c = getc(file)) != EOF;) {
    const bool is_letter = isalnum(c) || c > 127;
    if (!(is_letter && in_word) && (is_letter || ispunct(c))) pieces[text.length++] = ++end;
    if (is_letter || ispunct(c)) *end++ = (char)tolower(c);
    in_word = is_letter;
  }
  fclose(file);
  if (text.length <= CONTEXT) die(path, "has too few words");

  text.words = memcpy(zeros(text.length, sizeof(char*)), pieces, text.length * sizeof(char*));
  qsort(text.words, text.length, sizeof(char*), by_spelling);
  for (int i = 0; i < text.length; ++i) {
    if (i == 0 || strcmp(text.words[i], text.words[text.vocabulary - 1]) != 0) {
      text.words[text.vocabulary++] = text.words[i];
    }
  }
  text.tokens = zeros(text.length, sizeof(int32_t));
  for (int i = 0; i < text.length; ++i) {
    char** word = bsearch(&pieces[i], text.words, text.vocabulary, sizeof(char*), by_spelling);
    text.tokens[i] = (int32_t)(word - text.words);
  }
  free(pieces);
  return text;
}

// ---- Tensors and products

static const DLDataType FLOAT32 = {kDLFloat, 32, 1}, BFLOAT16 = {kDLBfloat, 16, 1};
static const DLDataType INT32 = {kDLInt, 32, 1};

/// A row-major matrix of zeros, or with 0 rows a vector, or with 0 columns too a number.
static DLTensor* tensor(DLDataType dtype, int64_t rows, int64_t columns) {
  int64_t* shape = zeros(2, sizeof(int64_t));
  const int ndim = (rows > 0) + (columns > 0);
  shape[0] = rows > 0 ? rows : columns;
  shape[1] = columns;
  void* data = zeros((rows > 0 ? rows : 1) * (columns > 0 ? columns : 1), dtype.bits / 8);
  const DLTensor made = {data, {kDLCPU, 0}, ndim, dtype, shape, NULL, 0};
  return memcpy(zeros(1, sizeof made), &made, sizeof made);
}

/// A CBLAS multiplies only float32, so a bfloat16 activation goes through one of two buffers.
static DLTensor wide_form(const DLTensor* x, int buffer) {
  static float buffers[2][ROWS * 2 * HIDDEN];
#pragma omp threadprivate(buffers)
  DLTensor wide = *x;
  if (x->dtype.code == kDLBfloat) wide.data = buffers[buffer];
  wide.dtype = FLOAT32;
  return wide;
}

static void cast(const DLTensor* from, const DLTensor* to) {
  if (from->data != to->data) check(pullback_copy(NULL, from, to));
}

typedef struct {
  DLTensor* value;       // Shared by the replicas,
  float *mean, *square;  // as are Adam's running moments.
  DLTensor* grad;
  int64_t size;
} Parameter;

/// y = x w^T
static void linear(const DLTensor* x, const Parameter* w, const DLTensor* y) {
  const int m = (int)x->shape[0], k = (int)x->shape[1], n = (int)y->shape[1];
  const DLTensor wide_x = wide_form(x, 0), wide_y = wide_form(y, 1);
  cast(x, &wide_x);
  cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, m, n, k, 1, wide_x.data, k, w->value->data,
              k, 0, wide_y.data, n);
  cast(&wide_y, y);
}

/// Adds dy^T x to the weight's gradient, and overwrites x with its own: dy w.
static void linear_grad(const DLTensor* x, const Parameter* w, const DLTensor* dy) {
  const int m = (int)x->shape[0], k = (int)x->shape[1], n = (int)dy->shape[1];
  const DLTensor wide_x = wide_form(x, 0), wide_dy = wide_form(dy, 1);
  cast(x, &wide_x);
  cast(dy, &wide_dy);
  cblas_sgemm(CblasRowMajor, CblasTrans, CblasNoTrans, n, k, m, 1, wide_dy.data, n, wide_x.data, k,
              1, w->grad->data, k);
  cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, m, k, n, 1, wide_dy.data, n,
              w->value->data, k, 0, wide_x.data, k);
  cast(&wide_x, x);
}

// ---- The model

typedef struct Model {
  const struct Model* original;  // The first replica.
  Parameter parameters[3 * LAYERS + 3];
  int count;
  Parameter *embedding, *norm[LAYERS + 1], *up[LAYERS], *down[LAYERS], *head;

  int32_t window[ROWS][CONTEXT];
  DLTensor* labels;
  // Saved by the forward. The backward overwrites all but the stream with their gradients.
  DLTensor *stream[LAYERS + 1], *normed[LAYERS + 1], *gates[LAYERS], *hidden[LAYERS], *logits;
  DLTensor *branch, *dstream, *loss, *dloss;
} Model;

/// A matrix starts at random, and a norm's weight, which has 0 rows, at 1.
static Parameter* add_parameter(Model* m, int64_t rows, int64_t columns) {
  Parameter* p = &m->parameters[m->count];
  *p = m->original->parameters[m->count++];
  p->grad = tensor(FLOAT32, rows, columns);
  if (m != m->original) return p;

  p->size = (rows > 0 ? rows : 1) * columns;
  p->value = tensor(FLOAT32, rows, columns);
  p->mean = zeros(p->size, sizeof(float));
  p->square = zeros(p->size, sizeof(float));
  float* values = p->value->data;
  for (int64_t i = 0; i < p->size; ++i) {
    values[i] = rows > 0 ? (float)((2 * uniform() - 1) / sqrt((double)columns)) : 1;
  }
  return p;
}

static void set_up(Model* m, const Model* original, int vocabulary) {
  m->original = original;
  m->embedding = add_parameter(m, vocabulary, WORD_WIDTH);
  for (int i = 0; i <= LAYERS; ++i) {
    m->norm[i] = add_parameter(m, 0, WIDTH);
    m->stream[i] = tensor(BFLOAT16, ROWS, WIDTH);
    m->normed[i] = tensor(BFLOAT16, ROWS, WIDTH);
  }
  for (int i = 0; i < LAYERS; ++i) {
    m->up[i] = add_parameter(m, 2 * HIDDEN, WIDTH);  // The gate's projection, then the value's.
    m->down[i] = add_parameter(m, WIDTH, HIDDEN);
    m->gates[i] = tensor(BFLOAT16, ROWS, 2 * HIDDEN);
    m->hidden[i] = tensor(BFLOAT16, ROWS, HIDDEN);
  }
  m->head = add_parameter(m, vocabulary, WIDTH);
  m->logits = tensor(FLOAT32, ROWS, vocabulary);  // They go from one product straight to the next.
  m->labels = tensor(INT32, 0, ROWS);
  m->branch = tensor(BFLOAT16, ROWS, WIDTH);
  m->dstream = tensor(BFLOAT16, ROWS, WIDTH);
  m->loss = tensor(FLOAT32, 0, 0);
  m->dloss = tensor(FLOAT32, 0, 0);
  *(float*)m->dloss->data = 1.0F / MICRO_BATCHES;
}

static void forward(Model* m) {
  const DLTensor embedded = wide_form(m->stream[0], 0);
  const float* table = m->embedding->value->data;
  for (int i = 0; i < ROWS * CONTEXT; ++i) {
    const float* word = table + m->window[i / CONTEXT][i % CONTEXT] * WORD_WIDTH;
    memcpy((float*)embedded.data + i * WORD_WIDTH, word, WORD_WIDTH * sizeof(float));
  }
  cast(&embedded, m->stream[0]);

  check(pullback_rms_norm(NULL, m->stream[0], m->norm[0]->value, NULL, m->normed[0]));
  for (int i = 0; i < LAYERS; ++i) {
    linear(m->normed[i], m->up[i], m->gates[i]);
    check(pullback_swiglu(NULL, m->gates[i], NULL, m->hidden[i]));
    linear(m->hidden[i], m->down[i], m->branch);
    check(pullback_add_rms_norm(NULL, m->branch, m->stream[i], m->norm[i + 1]->value, NULL,
                                m->normed[i + 1], m->stream[i + 1]));
  }
  linear(m->normed[LAYERS], m->head, m->logits);
}

/// Adds to every parameter's gradient, and returns the loss.
static float backward(Model* m) {
  check(pullback_cross_entropy_grad(NULL, m->logits, m->labels, m->dloss, NULL, NULL, NULL,
                                    m->logits, m->loss, 0));
  linear_grad(m->normed[LAYERS], m->head, m->logits);
  check(pullback_rms_norm_grad(NULL, m->stream[LAYERS], m->norm[LAYERS]->value, m->normed[LAYERS],
                               NULL, m->dstream, m->norm[LAYERS]->grad, PULLBACK_ADD_DWEIGHT));
  for (int i = LAYERS - 1; i >= 0; --i) {
    linear_grad(m->hidden[i], m->down[i], m->dstream);
    check(pullback_swiglu_grad(NULL, m->gates[i], NULL, m->hidden[i], m->gates[i], NULL, 0));
    linear_grad(m->normed[i], m->up[i], m->gates[i]);
    // The branch's gradient joins the one that went round it.
    check(pullback_rms_norm_grad(NULL, m->stream[i], m->norm[i]->value, m->normed[i], NULL,
                                 m->dstream, m->norm[i]->grad,
                                 PULLBACK_ADD_DX | PULLBACK_ADD_DWEIGHT));
  }

  const DLTensor dembedded = wide_form(m->dstream, 0);
  cast(m->dstream, &dembedded);
  const float* terms = dembedded.data;
  for (int i = 0; i < ROWS * CONTEXT; ++i) {
    float* word =
        (float*)m->embedding->grad->data + m->window[i / CONTEXT][i % CONTEXT] * WORD_WIDTH;
    for (int j = 0; j < WORD_WIDTH; ++j) word[j] += *terms++;
  }
  return *(float*)m->loss->data;
}

// ---- Training

typedef struct {
  Text text;
  Model replicas[MICRO_BATCHES];
  int threads;
  const int32_t* samples[MICRO_BATCHES][ROWS];  // Each is a window of the text, then its label.
} Trainer;

static Trainer* make_trainer(const char* path) {
  Trainer* t = zeros(1, sizeof(Trainer));
  t->text = read_text(path);
  t->threads = omp_get_max_threads() < MICRO_BATCHES ? omp_get_max_threads() : MICRO_BATCHES;
  for (int i = 0; i < t->threads; ++i) set_up(&t->replicas[i], t->replicas, t->text.vocabulary);
  check(pullback_set_num_threads(1));
  return t;
}

/// Draws a batch, leaves its gradients in the first replica, and returns its loss.
static float find_gradients(Trainer* t) {
  for (int i = 0; i < MICRO_BATCHES * ROWS; ++i) {
    t->samples[i / ROWS][i % ROWS] = t->text.tokens + (int)(uniform() * (t->text.length - CONTEXT));
  }
  float loss = 0;
#pragma omp parallel for num_threads(t->threads) reduction(+ : loss)
  for (int i = 0; i < MICRO_BATCHES; ++i) {
    Model* m = &t->replicas[omp_get_thread_num()];
    for (int row = 0; row < ROWS; ++row) {
      memcpy(m->window[row], t->samples[i][row], sizeof m->window[row]);
      ((int32_t*)m->labels->data)[row] = t->samples[i][row][CONTEXT];
    }
    forward(m);
    loss += backward(m) / MICRO_BATCHES;
  }
  for (const Model* m = t->replicas + 1; m < t->replicas + t->threads; ++m) {
    for (int i = 0; i < m->count; ++i) {
      const DLTensor *total = t->replicas->parameters[i].grad, *part = m->parameters[i].grad;
      check(pullback_add(NULL, total, part, total));
      check(pullback_full(NULL, (PullbackScalar){0}, part));
    }
  }
  return loss;
}

/// Steps count from 1. It leaves the gradient at 0.
static void adam(Parameter* p, int step) {
  const float beta1 = 0.9F, beta2 = 0.99F, rate = 0.01F / (1 - powf(beta1, (float)step));
  const float unbias = 1 / (1 - powf(beta2, (float)step));
  float *values = p->value->data, *grads = p->grad->data, *mean = p->mean, *square = p->square;
#pragma omp parallel for simd
  for (int64_t i = 0; i < p->size; ++i) {
    mean[i] = beta1 * mean[i] + (1 - beta1) * grads[i];
    square[i] = beta2 * square[i] + (1 - beta2) * grads[i] * grads[i];
    values[i] -= rate * mean[i] / (sqrtf(square[i] * unbias) + 1e-8F);
    grads[i] = 0;
  }
}

/// Goes on from the first row's window. The largest logit plus Gumbel noise is a draw from them.
static void write_sample(Model* m, const Text* text, int length) {
  int32_t* window = m->window[0];
  for (int i = 0; i < length; ++i) {
    forward(m);
    float* scores = m->logits->data;
    int best = 0;
    for (int word = 0; word < text->vocabulary; ++word) {
      scores[word] -= (float)log(-log(uniform()));
      if (scores[word] > scores[best]) best = word;
    }
    printf("%s%s", text->words[best], i + 1 < length ? " " : "\n");
    memmove(window, window + 1, (CONTEXT - 1) * sizeof(int32_t));
    window[CONTEXT - 1] = best;
  }
}

int main(int argc, char** argv) {
  char* rest = "";
  const long steps = argc == 3 ? strtol(argv[2], &rest, 10) : 300;
  if (argc < 2 || argc > 3 || *rest != '\0' || steps < 1 || steps > 1000000000) {
    die("usage", "language_model TEXT [STEPS]");
  }
  Trainer* t = make_trainer(argv[1]);
  Model* m = t->replicas;
  printf("%d words, %d of them different\n", t->text.length, t->text.vocabulary);

  const double start = omp_get_wtime();
  for (int step = 1; step <= steps; ++step) {
    const float loss = find_gradients(t);
    for (int i = 0; i < m->count; ++i) adam(&m->parameters[i], step);
    if (step == 1 || step % 50 == 0 || step == steps) printf("step %4d  loss %.3f\n", step, loss);
  }
  printf("%.2f ms a step\n\n", 1e3 * (omp_get_wtime() - start) / (double)steps);
  write_sample(m, &t->text, 50);
  return 0;
}
