// The extension `warploom._native`. `warploom/_native.pyi` gives each function's signature.

#include <fmt/format.h>

#include <bit>

#include "api/batched.h"
#include "api/explain.h"
#include "api/measure.h"
#include "call.h"
#include "frontend/einsum.h"
#include "frontend/parse.h"
#include "gradient/gradient.h"
#include "ir/interrupt.h"
#include "ir/names.h"
#include "ir/print.h"
#include "runtime/nvrtc.h"
#include "sim/emulator/emulator.h"

namespace warploom::python {
namespace {

using Arguments = PyObject* const*;

/// What a `Program` capsule holds.
struct Handle {
  Program program;
  const ArrayLibrary* last_library = nullptr;  ///< Of the last call on a GPU, whose stream `check` waits for.
  Location last_location;
};

constexpr const char* capsule_name = "warploom.Program";

Handle& handle_of(PyObject* capsule) { return in_capsule<Handle>(capsule, capsule_name); }

/// Builds the kernel and its program with the interpreter's lock released.
template <class MakeKernel>
Object make_program(PyObject* options, MakeKernel make_kernel) {
  const ProgramOptions settled = {.target = as_string(attribute(options, "target").get()),
                                  .emulate = as_bool(attribute(options, "emulate").get()),
                                  .settings = as_map(attribute(options, "settings").get(), as_string),
                                  .use_tuned = as_bool(attribute(options, "use_tuned").get())};
  auto handle = interruptibly([&] { return std::make_unique<Handle>(Handle{Program(make_kernel(), settled)}); });
  return to_capsule(std::move(handle), capsule_name);
}

Object parse_program(Arguments a) {
  const std::string text = as_string(a[0]);
  const std::string name = as_string(a[1]);
  return make_program(a[2], [&] { return parse_kernel(text, "<text>", name); });
}

/// As `parse_program`, for text that came from a file.
Object parse_file(Arguments a) {
  const std::string text = as_string(a[0]);
  const std::string path = as_string(a[1]);
  const std::string name = as_string(a[2]);
  return make_program(a[3], [&] { return parse_kernel(text, path, name); });
}

Object load_program(Arguments a) {
  const std::string path = as_path(a[0]);
  const std::string name = as_string(a[1]);
  return make_program(a[2], [&] { return load_kernel(path, name); });
}

std::vector<std::string> as_strings(PyObject* tuple) {
  std::vector<std::string> strings;
  for (Py_ssize_t at = 0; at < PyTuple_Size(tuple); ++at) strings.push_back(as_string(PyTuple_GetItem(tuple, at)));
  return strings;
}

/// A derived kernel runs where its source does, and under the same rules for numbers. Other settings are for the
/// source's own launches.
Object derived_program(const Program& source, Kernel kernel, PyObject* settings) {
  ProgramOptions options = source.options();
  options.settings = as_map(settings, as_string);
  for (const auto& setting : source.options().settings) {
    if (setting.first == "deterministic" || setting.first == "math" || setting.first == "tf32")
      options.settings.insert(setting);
  }
  auto handle = interruptibly([&] { return std::make_unique<Handle>(Handle{Program(std::move(kernel), options)}); });
  return to_capsule(std::move(handle), capsule_name);
}

Object gradient_program(Arguments a) {
  const Program& source = handle_of(a[0]).program;
  const GradientOptions options = {as_strings(a[1]), as_strings(a[2]), as_bool(a[3])};
  return derived_program(source, interruptibly([&] { return gradient_of(source.kernel(), options); }), a[4]);
}

Object pass_programs(Arguments a) {
  const Program& source = handle_of(a[0]).program;
  const std::vector<std::string> wrt = as_strings(a[1]);
  Passes passes = interruptibly([&] { return passes_of(source.kernel(), wrt); });
  return tuple_of(derived_program(source, std::move(passes.forward), a[2]),
                  derived_program(source, std::move(passes.backward), a[2]));
}

Object batched_program(Arguments a) {
  const Program& source = handle_of(a[0]).program;
  return derived_program(source, batched(source.kernel(), as_strings(a[1])), a[2]);
}

Object einsum_text(Arguments a) {
  std::vector<EinsumOperand> operands;
  for (Py_ssize_t i = 0; i < PyTuple_Size(a[1]); ++i) {
    PyObject* operand = PyTuple_GetItem(a[1], i);
    const Extents shape = as_extents(item(operand, 1).get());
    operands.emplace_back(einsum_operand(as_string(item(operand, 0).get()))).shape.emplace(shape.begin(), shape.end());
  }
  const std::string result = as_string(a[2]);
  return to_python(
      einsum_source(as_string(a[0]), operands, result.empty() ? std::nullopt : std::optional(einsum_operand(result))));
}

Object signature(Arguments a) {
  const Kernel& kernel = handle_of(a[0]).program.kernel();
  const Object parameters = to_tuple(kernel.parameters, [](const Parameter& parameter) {
    return tuple_of(to_python(parameter.buffer.name), to_python(name_of(parameter.buffer.type)),
                    to_python(static_cast<std::int64_t>(parameter.buffer.shape.size())),
                    to_python(spelling(parameter.passing)));
  });
  return tuple_of(to_python(kernel.name), parameters, to_tuple(kernel.sizes));
}

Object complex_parameters(Arguments a) {
  std::vector<std::string> names;
  for (const Parameter& parameter : handle_of(a[0]).program.kernel().parameters) {
    if (parameter.complex) names.push_back(parameter.buffer.name);
  }
  return to_tuple(names);
}

Object extents(Arguments a) {
  return to_tuple(handle_of(a[0]).program.kernel().parameters, [](const Parameter& parameter) {
    return to_tuple(parameter.buffer.shape, [](const Expr& extent) { return to_python(print(extent)); });
  });
}

Object call_program(Arguments a) {
  Handle& handle = handle_of(a[0]);
  Call call(handle.program.kernel(), a[1], a[2]);
  if (call.location().platform != Platform::host) {
    handle.last_library = &call.library();
    handle.last_location = call.location();
  }
  return call.run(handle.program, as_map(a[3], as_integer));
}

/// For a caller that owns the stream and every array. Its results are among `out`.
Object call_on_stream(Arguments a) {
  const Program& program = handle_of(a[0]).program;
  const Call call(program.kernel(), a[1], a[2]);
  std::vector<Argument> arguments(call.arguments().begin(), call.arguments().end());
  const Integers sizes = as_map(a[3], as_integer);
  Stream stream = as_address(a[4]);
  unlocked([&] { program.call(arguments, {.stream = stream, .sizes = &sizes}); });
  return none();
}

Object check(Arguments a) {
  const Handle& handle = handle_of(a[0]);
  Stream stream = handle.last_library != nullptr ? handle.last_library->stream(handle.last_location) : nullptr;
  unlocked([&] { handle.program.check(stream); });
  return none();
}

bool has_arrays(Arguments a) { return PyTuple_Size(a[1]) != 0 || a[2] != Py_None; }

/// Runs `query(program, example)` unlocked. The first four arguments are a call's; without arrays, the sizes alone
/// give the example.
template <class Query>
auto ask(Arguments a, Query query) {
  const Program& program = handle_of(a[0]).program;
  const Integers sizes = as_map(a[3], as_integer);
  if (!has_arrays(a)) return interruptibly([&] { return query(program, program.example(sizes)); });
  const Call call(program.kernel(), a[1], a[2]);
  return interruptibly([&] { return query(program, program.example(call.arguments(), sizes)); });
}

Object output(Arguments a) {
  static const std::map<std::string, Output> kinds = {
      {"source", Output::source},   {"asm", Output::assembly}, {"loops", Output::loops}, {"tiles", Output::tiles},
      {"threads", Output::threads}, {"json", Output::json},    {"html", Output::html}};
  const Output kind = kinds.at(as_string(a[4]));
  return to_python(
      ask(a, [&](const Program& program, const Example& example) { return program.output(kind, example); }));
}

Object explain(Arguments a) {
  return to_python(ask(a, [](const Program& program, const Example& example) { return program.explain(example); }));
}

/// The microseconds that a call on a GPU is expected to take, those of its floor for memory and for arithmetic, the
/// bytes that the target moves in one, and the first warning.
Object speed(Arguments a) {
  const Explanation found =
      ask(a, [](const Program& program, const Example& example) { return explain_program(program, example); });
  if (!found.estimate || !is_gpu(*found.backend.target)) return none();
  const auto real = [](double value) { return Object(PyFloat_FromDouble(value)); };
  const TimeFloor& floor = found.estimate->floor;
  return tuple_of(real(found.estimate->microseconds), real(floor.memory_us), real(floor.arithmetic_us),
                  real(found.backend.target->memory_bytes_per_us),
                  to_python(found.warnings.empty() ? "" : found.warnings[0].problem));
}

Object target_name(Arguments a) {
  return to_python(
      ask(a, [](const Program& program, const Example& example) { return program.target_name(example.location); }));
}

Object prepare(Arguments a) {
  ask(a, [](const Program& program, const Example& example) { program.prepare(example); });
  return none();
}

Object shapes(Arguments a) {
  const Example example = ask(a, [](const Program& /*program*/, const Example& found) { return found; });
  return to_tuple(handle_of(a[0]).program.kernel().parameters, [&](const Parameter& parameter) {
    return to_tuple(parameter.buffer.shape,
                    [&](const Expr& extent) { return to_python(evaluate(extent, example.problem.sizes).value()); });
  });
}

Object mismatches(Arguments a) {
  const Program& program = handle_of(a[0]).program;
  const Call after(program.kernel(), a[1], a[2]);
  const Call before(program.kernel(), a[4], a[2]);
  if (after.location().platform != Platform::host || before.location().platform != Platform::host) {
    throw Error("only host arrays can be compared with the interpreter");
  }
  CheckOptions options = check_options(program.options().settings);
  options.operations = as_integer(a[5]);
  auto comparisons = ask(a, [&](const Program& /*program*/, const Example& example) {
    return warploom::check(program.kernel(), before.arguments(), after.arguments(), example.problem.sizes, options);
  });
  std::erase_if(comparisons, [](const Comparison& comparison) { return comparison.passed(); });
  return to_tuple(comparisons, [](const Comparison& comparison) { return to_python(describe(comparison)); });
}

Object to_pairs(const Settings& settings) {
  return to_tuple(settings, [](const auto& pair) { return tuple_of(to_python(pair.first), to_python(pair.second)); });
}

Object recipe(Arguments a) {
  const Program& program = handle_of(a[0]).program;
  const ProgramOptions& options = program.options();
  return tuple_of(to_python(print(program.kernel())), to_python(options.target),
                  to_python(std::int64_t{options.emulate}), to_pairs(options.settings),
                  to_python(std::int64_t{options.use_tuned}));
}

Object decisions(Arguments a) {
  const auto regions =
      ask(a, [](const Program& program, const Example& example) { return program.decisions(example); });
  return to_tuple(regions, [](const RegionReport& region) {
    return to_tuple(region.decisions, [](const Decision& d) { return tuple_of(to_python(d.key), to_python(d.value)); });
  });
}

constexpr const char* estimator_name = "warploom.Estimator";

Object estimator(Arguments a) {
  const auto regions =
      ask(a, [](const Program& program, const Example& example) { return program.decisions(example); });
  if (regions.size() != 1 || !regions[0].estimator) return none();
  return to_capsule(std::make_unique<Estimator>(regions[0].estimator), estimator_name);
}

Object estimate(Arguments a) {
  std::array<double, sizeof(TileCosts) / sizeof(double)> costs{};
  if (PyTuple_Size(a[2]) != std::ssize(costs)) raise(PyExc_ValueError, "this build has another number of costs");
  for (Py_ssize_t at = 0; double& cost : costs) cost = as_double(PyTuple_GetItem(a[2], at++));
  Target target = target_named(as_string(a[1]));
  target.costs = std::bit_cast<TileCosts>(costs);
  std::vector<double> times;
  for (Py_ssize_t at = 0; at < PyTuple_Size(a[0]); ++at)
    times.push_back(in_capsule<Estimator>(PyTuple_GetItem(a[0], at), estimator_name)(target));
  return to_tuple(times, [](double time) { return Object(PyFloat_FromDouble(time)); });
}

Object candidates(Arguments a) {
  return to_tuple(ask(a, [](const Program& program, const Example& example) { return program.candidates(example); }),
                  to_pairs);
}

/// Tunes on copies of the call's numbers and host arrays, and on random data in place of its device arrays.
Object tune_program(Arguments a) {
  const Program& program = handle_of(a[0]).program;
  std::optional<Call> given;
  HostArguments samples;
  if (has_arrays(a)) {
    for (const Argument& argument : given.emplace(program.kernel(), a[1], a[2]).arguments()) {
      const auto* tensor = std::get_if<Tensor>(&argument);
      samples.arguments.push_back(tensor != nullptr && tensor->location != Location{} ? Argument() : argument);
    }
  }
  const TuneOptions options = {.progress = [&](const std::string& stage, std::size_t done, std::size_t total) {
    const Locked locked;
    call(Object::borrowed(a[4]), to_python(stage).get(), to_python(static_cast<std::int64_t>(done)).get(),
         to_python(static_cast<std::int64_t>(total)).get());
  }};
  const Tuning tuning = ask(
      a, [&](const Program& /*program*/, const Example& example) { return tune(program, example, options, samples); });
  const char* unsaved = "the cache cannot be written, so this tuning result lasts only as long as the process";
  if (!tuning.stored && PyErr_WarnEx(PyExc_RuntimeWarning, unsaved, 2) != 0) throw Raised();
  return to_pairs(tuning.trials[tuning.winner].settings);
}

Object search_for_nvrtc(Arguments a) {
  search_for_nvrtc_in(as_path(a[0]));
  return none();
}

Object target_names(Arguments /*a*/) {
  return to_tuple(targets(), [](const Target& target) { return to_python(target.name); });
}

Object configure_emulator(Arguments a) {
  static const EmulatorOptions initial = emulator_options();
  set_emulator_options(
      {.seed = a[0] == Py_None ? initial.seed : static_cast<std::uint64_t>(as_integer(a[0])),
       .multiprocessors = a[1] == Py_None ? initial.multiprocessors : static_cast<int>(as_integer(a[1]))});
  return none();
}

Object take_counts(Arguments /*a*/) {
  return to_tuple(unlocked(take_emulator_counts), [](const LineCounts& c) {
    return tuple_of(to_python(c.kernel), to_python(c.line), to_python(c.text), to_python(c.shared_requests),
                    to_python(c.bank_conflicts), to_python(c.global_requests), to_python(c.global_transactions));
  });
}

void set_error(const char* type_name, const char* message) {
  try {
    const Object type = attribute(Object(PyImport_ImportModule("warploom._errors")).get(), type_name);
    PyErr_SetObject(type.get(), to_python(message).get());
  } catch (const Raised&) {  // NOLINT(bugprone-empty-catch): that exception stands in for this one.
  }
}

void set_generic_error(const GenericKernelError& error) {
  try {
    const GenericKernelError::Signature& kernel = *error.signature;
    const Object parameters = to_tuple(kernel.parameters, [](const GenericKernelError::Declared& declared) {
      return tuple_of(to_python(declared.name), to_python(declared.type),
                      to_python(static_cast<std::int64_t>(declared.named_axes)), to_python(spelling(declared.passing)),
                      to_python(std::int64_t{declared.has_ellipsis}));
    });
    const Object type = attribute(Object(PyImport_ImportModule("warploom._errors")).get(), "GenericKernelError");
    PyErr_SetObject(type.get(), tuple_of(to_python(kernel.file->text), to_python(kernel.file->path),
                                         to_python(kernel.name), to_tuple(kernel.type_parameters), parameters)
                                    .get());
  } catch (const Raised&) {  // NOLINT(bugprone-empty-catch): that exception stands in for this one.
  }
}

template <Object (*function)(Arguments), Py_ssize_t arity>
PyObject* entry(PyObject* /*module*/, Arguments arguments, Py_ssize_t count) noexcept {
  try {
    if (count != arity) raise(PyExc_TypeError, fmt::format("expected {} arguments, not {}", arity, count));
    return function(arguments).release();
  } catch (const Raised&) {
    return nullptr;
  } catch (const Interrupted&) {
    if (PyErr_CheckSignals() == 0) PyErr_SetNone(PyExc_KeyboardInterrupt);
  } catch (const GenericKernelError& error) {
    set_generic_error(error);
  } catch (const OverlapError& error) {
    set_error("OverlapError", error.what());
  } catch (const Error& error) {
    set_error("Error", error.what());
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& error) {
    PyErr_Format(PyExc_RuntimeError, "%s", error.what());
  }
  return nullptr;
}

template <Object (*function)(Arguments), Py_ssize_t arity>
PyMethodDef method(const char* name) {
  // The detour through `void (*)()` is how the C API asks for a fast call's function to be stored.
  return {name, reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(entry<function, arity>)), METH_FASTCALL};
}

PyObject* create_module() {
  static std::array methods = {method<parse_program, 3>("parse"),
                               method<parse_file, 4>("parse_file"),
                               method<load_program, 3>("load"),
                               method<complex_parameters, 1>("complex_parameters"),
                               method<call_on_stream, 5>("call_on_stream"),
                               method<gradient_program, 5>("gradient"),
                               method<pass_programs, 3>("passes"),
                               method<batched_program, 3>("batched"),
                               method<recipe, 1>("recipe"),
                               method<einsum_text, 3>("einsum_source"),
                               method<shapes, 4>("shapes"),
                               method<mismatches, 6>("mismatches"),
                               method<signature, 1>("signature"),
                               method<extents, 1>("extents"),
                               method<call_program, 4>("call"),
                               method<check, 1>("check"),
                               method<configure_emulator, 2>("configure_emulator"),
                               method<take_counts, 0>("take_counts"),
                               method<tune_program, 5>("tune"),
                               method<search_for_nvrtc, 1>("search_for_nvrtc_in"),
                               method<output, 5>("output"),
                               method<explain, 4>("explain"),
                               method<speed, 4>("speed"),
                               method<target_name, 4>("target_name"),
                               method<prepare, 4>("prepare"),
                               method<decisions, 4>("decisions"),
                               method<estimator, 4>("estimator"),
                               method<estimate, 3>("estimate"),
                               method<candidates, 4>("candidates"),
                               method<target_names, 0>("target_names"),
                               PyMethodDef{}};
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "warploom._native", nullptr, -1, methods.data()};
  PyObject* module = PyModule_Create(&definition);
  if (module != nullptr && PyModule_AddStringConstant(module, "version", WARPLOOM_VERSION) != 0) Py_CLEAR(module);
  return module;
}

}  // namespace
}  // namespace warploom::python

// NOLINTNEXTLINE(bugprone-reserved-identifier): Python fixes this name.
PyMODINIT_FUNC PyInit__native() { return warploom::python::create_module(); }
