#include "exec/syntax.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/words.h"

enum { LONGEST_NAME = 512, LONGEST_NUMBER = 40 };

void parser_fail(Parser *parser, char *error) {
    if (parser->plan->error)
        free(error);
    else
        parser->plan->error = error;
}

void parser_reject(Parser *parser, const char *what, Bytes word) {
    parser_fail(parser, text_printf("ERR %s '%s'", what, word_shown(word).text));
}

static void expected(Parser *parser, const char *what) {
    parser_fail(parser, text_printf("ERR %s needs %s", word_shown(parser->keyword).text, what));
}

void *parser_keep(Parser *parser, void *memory) {
    buffer_append(&parser->plan->owned, &memory, sizeof memory);
    return memory;
}

bool parser_has_more(const Parser *parser) {
    return parser->next < parser->end && !parser->plan->error;
}

bool parser_accept(Parser *parser, const char *keyword) {
    bool is_next = parser_has_more(parser) && word_is(*parser->next, keyword);
    parser->next += is_next;
    return is_next;
}

int parser_choose(Parser *parser, const char *const *keywords) {
    for (int i = 0; keywords[i]; i++)
        if (parser_accept(parser, keywords[i])) return i;
    return -1;
}

Bytes parser_word(Parser *parser, const char *what) {
    if (parser_has_more(parser)) return *parser->next++;
    expected(parser, what);
    return word_of("");
}

static Bytes checked_name(Parser *parser, Bytes name, const char *what) {
    if (name.length == 0 || name.length > LONGEST_NAME || memchr(name.data, 0, name.length)) {
        char *rule = text_printf("%s of 1 to %d bytes, without NUL", what, LONGEST_NAME);
        expected(parser, rule);
        free(rule);
        return word_of("");
    }
    return name;
}

Bytes parser_name(Parser *parser, const char *what) {
    return checked_name(parser, parser_word(parser, what), what);
}

uint64_t parser_integer(Parser *parser, uint64_t least, uint64_t most) {
    uint64_t value = 0;
    if (word_to_uint(parser_word(parser, "a number"), most, &value) && value >= least) return value;
    char *rule = text_printf("an integer from %llu to %llu", (unsigned long long)least,
                             (unsigned long long)most);
    expected(parser, rule);
    free(rule);
    return least;
}

bool fields_have(const Fields *fields, Bytes name) {
    for (size_t i = 0; i < fields->count; i++)
        if (bytes_equal(fields->names[i], name)) return true;
    return false;
}

void parser_add_field(Parser *parser, Fields *fields, Bytes name) {
    if (fields_have(fields, name)) return;
    if (fields->count < MOST_FIELDS)
        fields->names[fields->count++] = name;
    else
        parser_fail(parser, text_printf("TOOBIG a query takes at most %d fields", MOST_FIELDS));
}

void parser_field(Parser *parser, Fields *fields) {
    parser_add_field(parser, fields, parser_name(parser, "a field"));
}

void parser_fields(Parser *parser, Fields *fields) {
    Bytes rest = parser_word(parser, "a list of fields");
    for (size_t listed = 0; !parser->plan->error; listed++) {
        const char *comma = memchr(rest.data, ',', rest.length);
        Bytes name = {rest.data, comma ? (size_t)(comma - rest.data) : rest.length};
        if (listed > MOST_FIELDS) expected(parser, "a shorter list of fields");
        parser_add_field(parser, fields, checked_name(parser, name, "a field"));
        if (!comma) return;
        rest = (Bytes){comma + 1, rest.length - name.length - 1};
    }
}

void parser_args(Parser *parser, UserFunction *function) {
    if (!parser_accept(parser, "ARGS")) return;
    parser->keyword = word_of("ARGS");
    size_t left = parser->end - parser->next;
    function->arg_count = parser_integer(parser, 0, left ? left - 1 : 0);
    function->args = parser->next;
    parser->next += function->arg_count;
}

Token number_of(Bytes word) {
    if (word.length == 0 || word.length > LONGEST_NUMBER || !word_is_visible(word))
        return (Token){0};
    char text[LONGEST_NUMBER + 1] = "", *end;
    memcpy(text, word.data, word.length);
    errno = 0;
    Token number = {VALUE_INTEGER, .integer = strtoll(text, &end, 10)};
    if (!*end && !errno) return number;
    number = (Token){VALUE_FLOAT, .real = strtod(text, &end)};
    return !*end && isfinite(number.real) ? number : (Token){0};
}
