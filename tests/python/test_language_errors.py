"""Bad text gets a message that names the place, the cause and the cure."""

import pytest

import warploom


def message_for(text):
    with pytest.raises(warploom.Error) as caught:
        warploom.kernel(text, target="interpreter")
    return str(caught.value)


def kernel(body):
    return f"kernel k(x: f32[N], m: f32[2, 3], n: i32) -> (y: f32[N]) {{\n{body}\n}}"


def test_the_form_of_a_message():
    assert message_for(kernel("\tlet größe = 1; y[i] = grösse")).splitlines()[:3] == [
        "<text>:2:24: unknown name 'grösse'",
        "  \tlet größe = 1; y[i] = grösse",
        "  \t                      ^",
    ]


# `$` marks where the caret belongs.
@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("y[i] = x[i] $x[i]", "operator may be missing"),
        ("y[i] = (x[i]\n$}", "still open"),
        ("y[i] = x[i] $− 1", "typographic dash"),  # noqa: RUF001
        ("y[i] = $“x”", "typographic quote"),
        ("y[i] =$\u00a0x[i]", "no-break"),
        ("$// note", "comment starts with '#'"),
        ("y[i] = x[i] > 0 $&& x[i] < 1", "write 'and'"),
        ("y[i] = m[0]$[1]", "'x[i, j]'"),
        ("y[$:] = x[:]", "no slices"),
        ("$return x", "name the results"),
        ("y[i] = $99999999999999999999", "not a 64-bit integer"),
        ("y[i] = $1e999", "beyond the range"),
        ("for i in range(N) ${ }", "'first..end'"),
        ("for i in 0..N step $0 { }", "cannot be 0"),
        ("for i in 0..N @$grid.w { }", "unknown level"),
        ("for i in 0..N $/ 2 { }", "must be an integer"),
        ("let $for = 1", "keyword"),
        ("var t: $float[N]", "the types are"),
        ("y[i] = $xs[i]", "unknown array 'xs'"),
        ("y[i] = $sigmod(x[i])", "did you mean 'sigmoid'?"),
        ("y[i] = $exp(1, 2)", "takes 1 argument"),
        ("y[i] = $sum(x[i])", "needs the indices"),
        ("y[i] = $mean(x[k] for k)", "unknown reduction"),
        ("y[i] = m[0, $k]", "'sum(... for k)'"),
        ("y[i] = $m[i]", "has 2 axes, but 1 subscript is given"),
        ("y[i] = $x", "needs subscripts"),
        ("y[i] = $n[i]", "is a scalar"),
        ("y[i] = x[$x[i]]", "must be an integer"),
        ("y[i] = x[i] $^ 2", "'pow(a, b)'"),
        ("y[i] = pad($n, 0)", "takes an element"),
        ("y[i] = sum(x[k + 1] for $k)", "state its range"),
        ("y[i] = sum(m[k, $k] for k)", "must agree"),
        ("y[i] = sum(x[k] for k, $k)", "listed twice"),
        ("$x[i] = 1", "'inout x'"),
        ("let t = 1; $t = 2", "'var t"),
        ("for i in 0..N { $i = 2 }", "is an index"),
        ("let $y[i] = x[i]", "already a parameter, a result"),
        ("for i in 0..N { let t[$i] = x[i] }", "bound already"),
        ("for i in 0..N { var t: f32[$i] }", "cannot depend on an index"),
        ("let t[i, j in 0..i] = x[i]; y[i] = max(t[i, $j] for j)", "range that varies"),
        ("for i in 0..N { let t = 1 }; y[0] = $t", "unknown name 't'"),
        ("if n > 0 { $break }", "outside any loop"),
        ("$for i in 0..N @grid.x { break }", "cannot be bound"),
        ("$while n > 0 { y[0] += 1 }", "nothing in this loop changes"),
        ("y[i] = x[$..., i]", "no parameter has '...'"),
        ("$y[i] = x[i] * 1j", "complex number cannot become f32"),
        ("y[i] = x[i] $< 1j", "takes real numbers"),
        ("y[i] = $tanh(x[i] * 1j)", "takes real numbers"),
        ("y[0] = $max(x[k] * 1j for k)", "no order"),
        ("y[i] = x[$1j]", "expected a real number"),
        ("y[i] = $bitcast(i16, x[i])", "bits of f32 cannot be read as i16"),
        ("y[i] = bitcast($x, n)", "integer or a float type"),
        ("y[i] = $f4e2m1(x[i])", "takes integers"),
        ("y[i] = $~x[i]", "takes integers"),
        ("y[i] = $atan2(1)", "'atan2(y, x)'"),
        ("y[i] = $0x1FFFFFFFFFFFFFFFF", "not a 64-bit integer"),
        ("let a, b = $exp(1)", "there is no kernel 'exp'"),
        ("y(i) $= 1", "square brackets"),
    ],
)
def test_points_at_the_fault(body, words):
    before = body[: body.index("$")].split("\n")
    message = message_for(kernel(body.replace("$", "")))
    assert message.startswith(f"<text>:{len(before) + 1}:{len(before[-1]) + 1}: ")
    assert words in message
    assert "hint: " in message


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "expected 'kernel'"),
        ("kernel k(x: f32[N]) {\n", "never closed"),
        ("kernel k(x: f32[N], x: f32[N]) { }", "declared twice"),
        ("kernel k(n: i32, x: f32[n]) { }", "both a parameter and a size"),
        ("kernel k(x: f32[N / 2]) { }", "cannot be part of a parameter's shape"),
        ("kernel k(x: f32[1 - 2]) { }", "cannot be negative"),
        ("kernel k() { }\nkernel k() { }", "already a kernel named 'k'"),
        ("ir loops\nkernel k(x: f32[4]) -> (y: f16[4]) {\ny[0] = x[0]\n}", "<text>:3:1"),
    ],
)
def test_faults_outside_a_body(text, words):
    assert words in message_for(text)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "latin-1"])
def test_other_encodings_are_named(tmp_path, encoding):
    file = tmp_path / "k.loom"
    file.write_text(kernel("# größe"), encoding)
    with pytest.raises(warploom.Error, match="save it as UTF-8"):
        warploom.load(file)


PAST_A_LIMIT = {
    "bytes": lambda: "#" * (9 << 20),
    "tokens": lambda: kernel(";" * 1_100_000),
    "name": lambda: kernel("y[i] = " + "a" * 300),
    "rank": lambda: kernel("var t: f32[" + "1, " * 65 + "]"),
    "brackets": lambda: kernel("y[i] = " + "(" * 50_000),
    "signs": lambda: kernel("y[i] = " + "-" * 50_000),
    "terms": lambda: kernel("y[i] = " + "n + " * 50_000),
    "comparisons": lambda: kernel("y[i] = " + "n < " * 50_000 + "1"),
    "conditionals": lambda: kernel("y[i] = " + "1 if n else " * 50_000),
    "blocks": lambda: kernel("if n { " * 50_000),
    "else if": lambda: kernel("if n { } else " * 50_000),
    "indices": lambda: kernel("y[0] = sum(1 for " + ", ".join(f"k{n} in 0..2" for n in range(199)) + ")"),
    "pad": lambda: kernel("y[i] = " + "i32(pad(x[" * 60 + "i" + "], 0))" * 60),
    "argmax": lambda: kernel("y[0] = " + "argmax(" * 60 + "1" + " for k in 0..2)" * 60),
    "functions": lambda: (
        "fn f0(x) = x\n"
        + "".join(f"fn f{n + 1}(x) = f{n}(x) + f{n}(x)\n" for n in range(60))
        + kernel("y[i] = f60(1.5)")
    ),
    "chain of functions": lambda: "".join(f"fn f{n}(x) = f{n + 1}(x)\n" for n in range(9999)) + kernel("y[i] = f0(1)"),
    "calls": lambda: "kernel f0() { }\n" + "".join(f"kernel f{n + 1}() {{ f{n}(); f{n}() }}\n" for n in range(60)),
    "breaks": lambda: kernel("for i in 0..N {" + "if n { break }\n" * 9999 + "}"),
    "JSON nesting": lambda: '{"a":' + "[" * 50_000,
    "JSON values": lambda: '{"a":[' + "{}," * 2_100_000,
    "printed": lambda: "ir loops\nkernel k() {\nlet a = " + "(" * 50_000,
}


@pytest.mark.parametrize("name", PAST_A_LIMIT)
def test_limits(name):
    message = message_for(PAST_A_LIMIT[name]())
    assert "limit" in message
    assert len(message.partition("\n  in '")[0]) < 1000
