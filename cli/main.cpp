// The halftone program is the trainer with only the built-in models.
#include <halftone/train/trainer.h>

int main(int argc, char** argv) { return halftone::main(argc, argv); }
