// Writes the example's first step to stdout: the samples, the loss, then every parameter with
// its gradient.
#define main example_main
#include "../../examples/language_model.c"
#undef main

int main(int argc, char** argv) {
  Trainer* t = make_trainer(argv[argc - 1]);
  const Model* m = t->replicas;
  const float loss = find_gradients(t);
  fwrite(&t->text.vocabulary, sizeof(int32_t), 1, stdout);
  for (int i = 0; i < MICRO_BATCHES * ROWS; ++i) {
    fwrite(t->samples[i / ROWS][i % ROWS], sizeof(int32_t), CONTEXT + 1, stdout);
  }
  fwrite(&loss, sizeof loss, 1, stdout);
  for (const Parameter* p = m->parameters; p < m->parameters + m->count; ++p) {
    fwrite(p->value->data, sizeof(float), p->size, stdout);
    fwrite(p->grad->data, sizeof(float), p->size, stdout);
  }
  return 0;
}
