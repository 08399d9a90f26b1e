/* Takes a query's words one by one. After the first fault it gives only empty words. */
#pragma once

#include "exec/plan.h"

typedef struct {
    Plan *plan;
    const Bytes *next, *end;
    Bytes keyword; /* What is being read, for errors. */
} Parser;

/* Takes over text from text_printf(). The first fault stands. */
void parser_fail(Parser *parser, char *error);
/* Fails with "ERR <what> '<word>'". */
void parser_reject(Parser *parser, const char *what, Bytes word);
/* Hands memory over to the plan. */
void *parser_keep(Parser *parser, void *memory);

bool parser_has_more(const Parser *parser);
/* Takes the next word if it is this keyword. */
bool parser_accept(Parser *parser, const char *keyword);
/* Takes the next word if it is among these, which end with NULL. Returns its index, or -1. */
int parser_choose(Parser *parser, const char *const *keywords);

/* `what` names the word if it is missing. */
Bytes parser_word(Parser *parser, const char *what);
Bytes parser_name(Parser *parser, const char *what);
uint64_t parser_integer(Parser *parser, uint64_t least, uint64_t most);
/* Adds the fields of a list with commas. */
void parser_fields(Parser *parser, Fields *fields);
void parser_field(Parser *parser, Fields *fields);
void parser_add_field(Parser *parser, Fields *fields, Bytes name);
/* An optional `ARGS n arg...`. */
void parser_args(Parser *parser, UserFunction *function);

bool fields_have(const Fields *fields, Bytes name);
/* Nil unless the word is a finite number. */
Token number_of(Bytes word);
