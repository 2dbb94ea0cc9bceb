/* Three searches overwrite secrets with HIDDEN: by their form, by their place in a URL, and by the
 * name that they are given. Then each run of HIDDEN is shortened to stars. */
#include "secrets.h"

#include <string.h>

#define HIDDEN '\0'
#define STARS 3
#define LOOKAHEAD 256 /* bytes; it keeps the time linear */
#define MOST_ROUNDS 4
#define COUNT(array) (sizeof(array) / sizeof *(array))

/* Character classes. Those of <ctype.h> depend on the program's locale. */

static bool is_lower(char c)
{
    return c >= 'a' && c <= 'z';
}

static bool is_upper(char c)
{
    return c >= 'A' && c <= 'Z';
}

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static bool is_alnum(char c)
{
    return is_lower(c) || is_upper(c) || is_digit(c);
}

static bool is_among(char c, const char *set)
{
    return c && strchr(set, c);
}

static bool is_quote(char c)
{
    return c == '"' || c == '\'';
}

#define BLANKS " \t\r\n"
#define DIGITS "0123456789"

/* The byte at a position, or a line break past the end. */
static char peek(const char *at, const char *end)
{
    return at < end ? *at : '\n';
}

/* These three count the bytes from `at` on: letters, digits and `others`; those of a set; and
 * those before the first of a set. */

static size_t count_word(const char *at, const char *end, const char *others)
{
    size_t count = 0;
    while (at + count < end && (is_alnum(at[count]) || is_among(at[count], others)))
        count++;
    return count;
}

static size_t count_among(const char *at, const char *end, const char *set)
{
    size_t count = 0;
    while (at + count < end && is_among(at[count], set))
        count++;
    return count;
}

static size_t count_until(const char *at, const char *end, const char *set)
{
    size_t count = 0;
    while (at + count < end && !is_among(at[count], set))
        count++;
    return count;
}

static const char *lookahead(const char *at, const char *end)
{
    return end - at > LOOKAHEAD ? at + LOOKAHEAD : end;
}

static bool starts_with(const char *at, const char *end, const char *prefix)
{
    return at < end && *at == *prefix && (size_t)(end - at) >= strlen(prefix) &&
           !memcmp(at, prefix, strlen(prefix));
}

/* Whether the word, in any case, is in a list with a space after each entry. An entry that starts
 * with `*` matches the end of a word. */
static bool is_listed(const char *word, size_t length, const char *list)
{
    for (size_t size; *list; list += size + 1) {
        bool is_ending = *list == '*';
        list += is_ending;
        size = strcspn(list, " ");
        if (is_ending ? size > length : size != length)
            continue;
        size_t same = 0;
        while (same < size && (word[length - size + same] | ('a' - 'A')) == list[same])
            same++;
        if (same == size)
            return true;
    }
    return false;
}

/* Secrets that are known by their form. */

/* Counts of character classes, which distinguish random strings from words. */
typedef struct {
    size_t lower, upper, digits;
    size_t humps;    /* capitals after a lowercase letter */
    size_t switches; /* between letters and digits */
    size_t in_words; /* lowercase letters next to another one */
    size_t longest;  /* the longest run of letters and digits */
} CharacterCounts;

static CharacterCounts count_characters(const char *text, size_t length)
{
    CharacterCounts mix = {0};
    for (size_t at = 0, run = 0; at < length; at++) {
        char c = text[at], before = at ? text[at - 1] : ' ';
        mix.lower += is_lower(c);
        mix.upper += is_upper(c);
        mix.digits += is_digit(c);
        mix.humps += is_upper(c) && is_lower(before);
        mix.switches += is_alnum(c) && is_alnum(before) && is_digit(c) != is_digit(before);
        mix.in_words +=
            is_lower(c) && (is_lower(before) || is_lower(peek(text + at + 1, text + length)));
        run = is_alnum(c) ? run + 1 : 0;
        mix.longest = run > mix.longest ? run : mix.longest;
    }
    return mix;
}

/* For a run of letters and digits. Random ones change their class at about 4 characters in 10,
 * and names such as Wav2Vec2ConformerForCTC at fewer than 3. */
static bool is_random_word(const char *word, size_t length)
{
    if (length < 20)
        return false;
    CharacterCounts mix = count_characters(word, length);
    size_t changes = mix.humps + mix.switches;
    return (length >= 32 && mix.digits >= 4 && mix.switches >= 2) ||
           (changes * 10 >= length * 3 && (mix.lower + mix.upper) * 10 >= length * 3) ||
           (changes * 7 >= length && mix.humps >= 2 && mix.in_words * 2 < length);
}

#define BASE64_SIGNS "+/_-"

/* For a run of letters, digits and BASE64_SIGNS, which may also be a path. */
static bool is_base64(const char *word, size_t length)
{
    if (length < 32)
        return false;
    CharacterCounts mix = count_characters(word, length);
    return (mix.lower + mix.upper + mix.digits) * 8 >= length * 7 && mix.humps * 14 >= length &&
           mix.in_words * 2 < length;
}

/* The length of the token at `at` if it starts as those of a well-known service do, or else 0. */
static size_t issued_token_length(const char *at, const char *end)
{
    /* A prefix that names start with too must be followed by a long run of letters and digits. */
    static const struct {
        const char *prefix;
        size_t least_run;
    } issuers[] = {{"hf_", 12},        {"ghp_", 0},     {"gho_", 0},     {"ghu_", 0},
                   {"ghs_", 12},       {"ghr_", 12},    {"glpat-", 0},   {"sk-", 0},
                   {"github_pat_", 0}, {"sk_live_", 0}, {"sk_test_", 0}, {"rk_live_", 0},
                   {"xoxb-", 0},       {"xoxp-", 0},    {"xapp-", 0},    {"AKIA", 12},
                   {"ASIA", 16},       {"AIza", 0},     {"ya29.", 0},    {"eyJ", 0},
                   {"pypi-", 16},      {"nvapi-", 0},   {"wandb_v1_", 0}};
    for (size_t index = 0; index < COUNT(issuers); index++) {
        if (!starts_with(at, end, issuers[index].prefix))
            continue;
        const char *tail = at + strlen(issuers[index].prefix);
        const char *signs = issuers[index].least_run ? "_-" : "_-.";
        size_t length = count_word(tail, lookahead(tail, end), signs);
        CharacterCounts mix = count_characters(tail, length);
        if (length >= 8 && mix.longest >= issuers[index].least_run &&
            (mix.digits || mix.upper || mix.longest >= 16))
            return (size_t)(tail - at) + count_word(tail, end, signs);
    }
    return 0;
}

/* The length of the secret that starts at `at`, or 0. */
static size_t token_length(const char *start, const char *at, const char *end)
{
    char before = at > start ? at[-1] : ' ';
    if (is_alnum(before))
        return 0;
    if (starts_with(at, end, "PRIVATE KEY-----"))
        return (size_t)(end - at);
    size_t length = is_among(before, BASE64_SIGNS) ? 0 : count_word(at, end, BASE64_SIGNS);
    if (is_base64(at, length) || (length = issued_token_length(at, end)))
        return length;
    length = count_word(at, end, "");
    return is_random_word(at, length) ? length : 0;
}

bool looks_like_secret(const char *text, size_t length)
{
    for (size_t at = 0; at < length; at++)
        if (token_length(text, text + at, text + length))
            return true;
    return false;
}

static void hide_tokens(char *start, const char *end)
{
    for (char *at = start; at < end;) {
        size_t length = token_length(start, at, end);
        memset(at, HIDDEN, length);
        at += length ? length : 1;
    }
}

/* Secrets that are known by their place. */

/* Hides the user and password after a `://`. People leave `/` and `@` in passwords unescaped. */
static void hide_url_user(char *user, const char *end)
{
    const char *near = lookahead(user, end);
    char *colon = user + count_until(user, near, BLANKS ":/?\"'[");
    char *limit = colon;
    bool has_password = false;
    if (peek(colon, near) == ':') {
        char *after_port = colon + 1 + count_among(colon + 1, near, DIGITS);
        has_password =
            !is_among(peek(after_port, near), BLANKS "/?,;)\"'") || after_port == colon + 1;
        if (has_password)
            limit += count_until(colon, near, BLANKS);
    }
    while (limit > user && limit[-1] != '@')
        limit--;
    if (limit > user)
        memset(user, HIDDEN, (size_t)(limit - 1 - user));
    else if (has_password && !is_among(peek(colon + 1, end), "{$%/")) /* the `@` is too far away */
        memset(colon + 1, HIDDEN, count_until(colon + 1, end, BLANKS "/\"'"));
}

static void hide_url_users(char *start, const char *end)
{
    for (char *at = start; at < end; at++)
        if (starts_with(at, end, "://"))
            hide_url_user(at + 3, end);
}

/* Hides the mail address around an `@`, or the `user:password@host` of a URL without a scheme. */
static void hide_address(const char *start, char *sign, const char *end)
{
    char *first = sign;
    bool has_password = false;
    while (first > start && (is_alnum(first[-1]) || is_among(first[-1], "._+-:!#$%^")))
        has_password |= *--first == ':';
    size_t host = count_word(sign + 1, end, ".-");
    while (host && sign[host] == '.')
        host--;
    size_t ending = 0;
    while (ending < host && is_lower(sign[host - ending]))
        ending++;
    bool is_domain = ending >= 2 && sign[host - ending] == '.' && peek(sign + host + 1, end) != '(';
    if (first < sign && host && (has_password || is_domain))
        memset(first, HIDDEN, (size_t)(sign - first) + (has_password ? 0 : 1 + host));
}

/* Hides the password of Oracle's `user/password@host:port` and `user/password@//host`. */
static void hide_oracle_password(const char *start, char *sign, const char *end)
{
    const char *port = sign + 1 + count_word(sign + 1, lookahead(sign, end), ".-");
    bool has_port = peek(port, end) == ':' && is_digit(peek(port + 1, end));
    if (!has_port && !starts_with(sign, end, "@//"))
        return;
    char *first = sign;
    while (first > start && !is_among(first[-1], BLANKS "/@\"'"))
        first--;
    if (first > start + 1 && first[-1] == '/' && is_alnum(first[-2]))
        memset(first, HIDDEN, (size_t)(sign - first));
}

/* Secrets that are known by their name. */

#define NAME_SIGNS "_-"
#define STRING_PREFIXES "b f r t u br rb fr rf "

/* Judges the words of a name such as --hf-token, PGPASSWORD or apiKey. */
static Secrecy secrecy_of_name(const char *name, const char *end)
{
    static const char always[] = "*password *passwords *passwd *passphrase *passcode *secret "
                                 "*secrets credential credentials creds *apikey *accesskey "
                                 "*secretkey *privatekey authorization cookie cookies ";
    static const char unless_plain[] = "*token pwd pw auth oauth bearer jwt ";
    static const char last_unless_plain[] = "pass pat login authenticate ";
    static const char if_random[] = "key sig signature ";
    static const char before_key[] = "api access private account license licence encryption "
                                     "signing master app client subscription service ssh ";
    static const char about_a_secret[] = "id ids file path dir name type count size len length "
                                         "limit env url mode index idx dtype ";
    Secrecy secrecy = SECRET_NEVER;
    const char *word = name;
    size_t length = 0;
    for (const char *at = name; at < end;) {
        const char *next = at;
        while (next < end && is_upper(*next))
            next++;
        if (next - at > 1 && is_lower(peek(next, end)))
            next--; /* as in APIKey */
        while (next < end && is_lower(*next))
            next++;
        if (next == at) {
            at++;
            continue;
        }
        size_t size = (size_t)(next - at);
        Secrecy own = SECRET_NEVER;
        if (is_listed(at, size, always) ||
            (is_listed(at, size, "key keys ") && is_listed(word, length, before_key)))
            own = SECRET_ALWAYS;
        else if (is_listed(at, size, unless_plain))
            own = SECRET_UNLESS_PLAIN;
        secrecy = own > secrecy ? own : secrecy;
        word = at, length = size, at = next;
    }
    if (is_listed(word, length, about_a_secret))
        return SECRET_NEVER;
    if (secrecy)
        return secrecy;
    /* In capitals it is an environment variable, such as OPENAI_KEY. */
    if (is_listed(word, length, last_unless_plain) ||
        (word > name && starts_with(word, end, "KEY")))
        return SECRET_UNLESS_PLAIN;
    return is_listed(word, length, if_random) ? SECRET_IF_RANDOM : SECRET_NEVER;
}

static void hide_value(char *value, size_t length, Secrecy secrecy)
{
    const char *end = value + length;
    bool is_plain = (length <= 5 && count_among(value, end, DIGITS ".-") == length) ||
                    is_listed(value, length, "true false none null ") ||
                    (length && length <= 24 && is_among(*value, "<[") && is_among(end[-1], ">]") &&
                     count_until(value, end, "\"'") == length);
    CharacterCounts mix = count_characters(value, length);
    bool is_random = mix.longest >= 16 || length > LOOKAHEAD / 2 ||
                     (length >= 8 && mix.digits >= 3) ||
                     (mix.longest >= 8 && mix.switches + mix.humps >= 3);
    if (secrecy == SECRET_ALWAYS || (secrecy == SECRET_UNLESS_PLAIN && !is_plain) ||
        (secrecy == SECRET_IF_RANDOM && is_random))
        memset(value, HIDDEN, length);
}

/* The state of the search for named values. */
typedef struct {
    const char *start, *end;
    Syntax syntax;
    char quote; /* the quote that opened the current string, or 0 */
    bool in_comment;
} Search;

static bool is_in_code(const Search *search)
{
    return search->syntax == SYNTAX_PYTHON && !search->quote && !search->in_comment;
}

static bool is_in_query(const Search *search, const char *name)
{
    return !is_in_code(search) && name > search->start && is_among(name[-1], "?&");
}

/* Judges the string whose first quote is at `at`, and returns its end. Inside another string its
 * quotes may be escaped. */
static char *hide_string(char *at, const char *end, Secrecy secrecy)
{
    bool is_escaped = at[-1] == '\\';
    char quote[] = {*at, *at, *at, 0};
    size_t width = starts_with(at, end, quote) ? 3 : 1;
    quote[width] = 0;
    char *value = at + width, *close = value;
    while (close < end && !(is_escaped ? *close == '\\' && starts_with(close + 1, end, quote)
                                       : starts_with(close, end, quote)))
        close += *close == '\\' && close + 1 < end ? 2 : 1;
    hide_value(value, (size_t)(close - value), secrecy);
    return close < end ? close + is_escaped + width : close;
}

/* Judges the strings of the expression at `at`, as in `token or "abc"` and `("user", "abc")`. Those
 * in calls and subscripts count only for the surest names, since `token` is often an array. It
 * stops at `outer_quote`, which ends a string around the expression, and at a comma that is not
 * in brackets, unless `is_tuple`. */
static void hide_strings(char *at, const char *end, char outer_quote, Secrecy secrecy,
                         bool is_tuple)
{
    const char *first = at, *limit = lookahead(at, end), *stops = is_tuple ? ";\n" : ",;\n";
    for (int depth = 0, call_depth = 0; at < limit;) {
        if (is_quote(*at)) {
            if (*at == outer_quote && at > first + 2 && at[-1] != '\\')
                return;
            bool counts = !call_depth || secrecy == SECRET_ALWAYS;
            at = counts ? hide_string(at, end, secrecy) : hide_string(at, limit, SECRET_NEVER);
            stops = is_tuple ? ";\n=" : ",;\n=";
            continue;
        }
        if (is_among(*at, "([{")) {
            depth++;
            if (!call_depth && at > first && (is_alnum(at[-1]) || is_among(at[-1], "_)]")))
                call_depth = depth;
        } else if (is_among(*at, ")]}")) {
            if (depth == call_depth)
                call_depth = 0;
            if (!depth--)
                return;
        } else if (*at == '#' || (!depth && is_among(*at, stops))) {
            return;
        }
        at++;
    }
}

/* Judges a value without quotes, in plain text. */
static void hide_bare_value(const Search *search, const char *name, char *value, char separator,
                            Secrecy secrecy)
{
    const char *end = search->end, *stops = BLANKS "\"'";
    if (is_in_query(search, name))
        stops = BLANKS "\"'&";
    else if (separator == ':' && secrecy == SECRET_ALWAYS)
        stops = "\r\n\"'"; /* a header, such as Authorization: Basic abc */
    size_t length = count_until(value, end, stops);
    /* A quote that does not end the surrounding string is part of the value. */
    while (length && is_quote(peek(value + length, end)) && value[length] != search->quote)
        length += 1 + count_until(value + length + 1, end, stops);
    while (length && is_among(value[length - 1], ",;)}\\") && secrecy != SECRET_ALWAYS)
        length--;
    hide_value(value, length, secrecy);
}

/* Finds the value that follows a name, and the sign between them: one of `=:,(` or a space.
 * Returns NULL if there is none. */
static char *value_after(const Search *search, const char *name, char *at, char *separator)
{
    const char *end = lookahead(at, search->end);
    if ((*separator = peek(at, end)) == '(')
        return at;
    char *name_end = at;
    at += count_among(at, end, "\\");
    bool is_quoted = is_quote(peek(at, end));
    at = is_quoted ? at + 1 : name_end;
    bool is_subscript = is_quoted && peek(at, end) == ']';
    at += is_subscript;
    at += count_among(at, end, " \t");
    size_t signs = count_among(at, end, "=:!>");
    *separator = signs && at[signs - 1] != ':' ? '=' : peek(at, end);
    if (signs && count_until(at, at + signs, "=:") < signs)
        at += signs > 2 ? 2 : signs;
    else if (*separator == ',' && is_quoted && !is_subscript)
        at++;
    else if (!is_quoted && at > name_end && !is_in_code(search) && !starts_with(at, end, "--") &&
             (*name == '-' || is_listed(name, (size_t)(name_end - name), "bearer ")))
        *separator = ' ';
    else
        return NULL;
    return at + count_among(at, end, " \t");
}

/* Whether the name starts an argument such as --db.password=abc, rather than a piece of code. */
static bool starts_argument(const Search *search, const char *name_end, const char *value)
{
    const char *start = search->start, *end = search->end;
    return search->syntax == SYNTAX_ARGUMENT && *name_end == '=' && value == name_end + 1 &&
           start + count_word(start, lookahead(start, end), NAME_SIGNS ".+") == name_end &&
           (*start == '-' || value + count_until(value, end, ";\n") == end);
}

/* Plain text may be code too, as after `python -c`, or JSON. */
static bool is_expression(const Search *search, const char *value, bool may_be_call)
{
    const char *end = lookahead(value, search->end), *after = value + count_word(value, end, "_.");
    char next = peek(after, end);
    if (is_among(next, "([{"))
        return after == value || may_be_call;
    bool has_prefix = is_listed(value, (size_t)(after - value), STRING_PREFIXES);
    return is_quote(next == '\\' ? peek(after + 1, end) : next) &&
           (after == value || (has_prefix && next != search->quote));
}

static void hide_after_name(const Search *search, char *name, char *name_end)
{
    const char *end = search->end;
    char separator, *value = value_after(search, name, name_end, &separator);
    if (!value || value == end)
        return;
    Secrecy secrecy = secrecy_of_name(name, name_end);
    if (is_in_query(search, name) && *name_end == '=')
        secrecy = secrecy ? SECRET_ALWAYS : SECRET_IF_RANDOM;
    bool is_title = *name_end == ':' && is_listed(name, (size_t)(name_end - name), "*pass ");
    if (!secrecy || is_title) /* such as the region "forward pass: attention" */
        return;

    bool closes_string = search->quote && *name_end == search->quote; /* as in {"token": "abc"} */
    char outer_quote = closes_string ? 0 : search->quote;
    bool is_spaced = *name_end == ' ' && separator == '=';
    if (starts_argument(search, name_end, value)) {
        hide_value(value, (size_t)(end - value), secrecy);
    } else if (outer_quote && *value == outer_quote &&
               is_among(peek(value + 1, end), BLANKS ",)]}+.%")) {
        hide_strings(value + 1, end, 0, secrecy, false); /* as in "password=" + "abc" */
    } else if (is_in_code(search) || (closes_string && search->syntax == SYNTAX_PYTHON)) {
        if (secrecy == SECRET_ALWAYS && count_among(value, end, DIGITS) >= 4)
            hide_value(value, count_among(value, end, DIGITS), secrecy);
        hide_strings(value, end, 0, secrecy, false);
    } else if (is_among(separator, ",(") ||
               is_expression(search, value, is_spaced || secrecy != SECRET_ALWAYS)) {
        hide_strings(value, end, outer_quote, secrecy, false);
    } else {
        if (is_spaced || starts_with(value, end, "str ="))
            hide_strings(value, end, outer_quote, secrecy, false);
        hide_bare_value(search, name, value, separator, secrecy);
    }
}

static void hide_named_values(const MaskedText *text)
{
    char *start = text->bytes;
    const char *end = start + text->length;
    Search search = {start, end, .syntax = text->syntax};
    for (char *at = start; at < end;) {
        size_t length = count_word(at, end, NAME_SIGNS);
        if (length) {
            hide_after_name(&search, at, at + length);
            at += length;
            /* An apostrophe opens no string, but one may follow a prefix such as `rb`. */
            at += peek(at, end) == '\'' && !search.quote &&
                  !is_listed(at - length, length, STRING_PREFIXES) && !is_in_code(&search);
            continue;
        }
        if (*at == '\\' && search.quote && at + 1 < end)
            at++;
        else if (is_quote(*at) && (!search.quote || search.quote == *at))
            search.quote = search.quote ? 0 : *at;
        else if (*at == '#' && !search.quote)
            search.in_comment = true;
        if (*at == '@' && !is_in_code(&search)) {
            hide_oracle_password(start, at, end);
            hide_address(start, at, end);
        }
        at++;
    }
}

/* In `user, password = "me", "abc"`, the name with the highest secrecy applies to every value. */
static void hide_unpacked_values(char *start, const char *end)
{
    char *first = start + count_among(start, end, BLANKS "(");
    char *sign = first + count_word(first, end, "_., )");
    if (peek(sign, end) != '=' || !memchr(first, ',', (size_t)(sign - first)))
        return;
    Secrecy secrecy = SECRET_NEVER;
    for (char *name = first, *name_end; name < sign; name = name_end + 1) {
        name_end = name + count_word(name, sign, "_");
        Secrecy own = secrecy_of_name(name, name_end);
        secrecy = own > secrecy ? own : secrecy;
    }
    if (secrecy)
        hide_strings(sign + 1, end, 0, secrecy, true);
}

Secrecy secrecy_after_argument(const char *argument, size_t length)
{
    const char *end = argument + length, *name = end;
    if (!length || count_word(argument, end, NAME_SIGNS ".") < length)
        return SECRET_NEVER;
    while (name > argument && name[-1] != '.')
        name--;
    Secrecy secrecy = secrecy_of_name(name, end);
    /* Without a dash it may be a command, as `login` is, or a setting, as DB.PASSWORD is. */
    bool is_setting = secrecy == SECRET_ALWAYS || count_word(argument, end, "") < length;
    return is_setting ? secrecy : SECRET_NEVER;
}

/* Turns each run of HIDDEN into stars. */
static void replace_with_stars(MaskedText *text)
{
    size_t kept = 0, run = 0, old[] = {text->columns[0], text->columns[1]};
    for (size_t at = 0; at < text->length; at++) {
        run = text->bytes[at] == HIDDEN ? run + 1 : 0;
        if (run <= STARS)
            text->bytes[kept++] = run ? '*' : text->bytes[at];
        else
            for (size_t which = 0; which < COUNT(old); which++)
                text->columns[which] -= at < old[which];
    }
    text->length = kept;
}

void mask_secrets(MaskedText *text)
{
    char *start = text->bytes;
    bool is_flag = starts_with(start, start + text->length, "--");
    if (text->secrecy && !is_flag)
        hide_value(start, text->length, text->secrecy);
    /* A secret may contain a quote, so the text can read differently once that is gone. */
    for (int round = 0; round < MOST_ROUNDS; round++) {
        char *end = start + text->length;
        hide_url_users(start, end);
        if (text->syntax == SYNTAX_PYTHON)
            hide_unpacked_values(start, end);
        hide_named_values(text);
        hide_tokens(start, end);
        if (text->is_cut && !round)
            for (char *at = end;
                 at > start && end - at < LOOKAHEAD && !is_among(at[-1], BLANKS ",(\"'");)
                *--at = HIDDEN;
        bool has_secret = memchr(start, HIDDEN, text->length);
        replace_with_stars(text);
        if (!has_secret)
            return;
    }
}
