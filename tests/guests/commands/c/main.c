// A program that knows nothing of Stepbox. It prints its arguments, and its standard input in upper case.
#include <ctype.h>
#include <stdio.h>
#include <string.h>

int main(int argc, char **argv) {
  if (argc > 1 && strcmp(argv[1], "fail") == 0) {
    fprintf(stderr, "it was asked to fail\n");
    return 3;
  }
  printf("{\"args\": [");
  for (int i = 1; i < argc; i++) printf("%s\"%s\"", i > 1 ? ", " : "", argv[i]);
  printf("], \"upper\": \"");
  for (int c; (c = getchar()) != EOF;) putchar(toupper(c));
  printf("\"}\n");
  return 0;
}
