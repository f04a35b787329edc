// Runs a .pte on the CPU, with the libraries of ExecuTorch's wheel. It takes executor_runner's flags, and adds:
//   --report FILE    writes the times, the memory, the threads and the cores there, last of all
//   --each 1         makes each iteration a sample: an input's file may hold one for each, and every output is kept
//   --feeds A,B,...  names for each input the output that it takes after the first iteration, or -1
// With -DSTAND_IN it has none of these, and traces and logs as executor_runner does.
#include <sched.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <fstream>
#include <map>
#include <sstream>

#include <executorch/devtools/etdump/etdump_flatcc.h>
#include <executorch/extension/module/module.h>

// The wheel exports these, but has no header for them.
namespace executorch::extension::threadpool {
struct ThreadPool {
  bool _unsafe_reset_threadpool(uint32_t);
  size_t get_thread_count() const;
};
ThreadPool* get_threadpool();
}  // namespace executorch::extension::threadpool

using namespace executorch;
using Clock = std::chrono::steady_clock;
using std::string, std::to_string, std::vector;

#ifdef STAND_IN
constexpr bool kStandIn = true;
#else
constexpr bool kStandIn = false;
#endif
// runtimes/executorch/runtime.py reads these exit codes.
enum Exit { kFailed = 1, kNotLoaded = 3, kTooFewCores = 4, kMisfit = 5 };

static void require(bool holds, const string& otherwise, Exit code = kFailed) {
  if (holds) return;
  fprintf(stderr, "E 00:00:00.000000 executorch:runner] %s\n", otherwise.c_str());
  _Exit(kStandIn ? kFailed : code);
}

static void check(runtime::Error error, const string& what, Exit code = kFailed) {
  char number[16];
  snprintf(number, sizeof number, "0x%x", static_cast<unsigned>(error));
  require(error == runtime::Error::Ok, what + " failed with status " + number + ".", code);
}

static double ms_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

static vector<string> split(const string& list) {
  vector<string> words;
  std::istringstream stream(list);
  for (string word; std::getline(stream, word, ',');) words.push_back(word);
  return words;
}

template <class T>
static string joined(const vector<T>& values) {
  string text;
  for (const T& value : values) text += (text.empty() ? "" : ",") + to_string(value);
  return text;
}

static void close(std::ofstream& file, const string& name) {
  file.close();
  require(file.good(), "Cannot write " + name + ": " + strerror(errno));
}

static long speed_of(int core) {
  long speed = 0;
  for (const char* name : {"/cpu_capacity", "/cpufreq/cpuinfo_max_freq"})
    if (std::ifstream("/sys/devices/system/cpu/cpu" + to_string(core) + name) >> speed) break;
  return speed;
}

// Every thread waits for the slowest, so by default a cluster of little cores is left out.
static vector<int> pin_to_cores(int threads) {
  cpu_set_t set;
  require(sched_getaffinity(0, sizeof set, &set) == 0, "Cannot read the allowed cores.");
  vector<int> cores;
  std::map<int, long> speed;
  for (int core = 0; core < CPU_SETSIZE; ++core)
    if (CPU_ISSET(core, &set)) cores.push_back(core), speed[core] = speed_of(core);
  std::stable_sort(cores.begin(), cores.end(), [&](int a, int b) { return speed[a] > speed[b]; });
  const long slowest = speed[cores.back()];
  require(threads <= int(cores.size()), "It has " + to_string(cores.size()) + " cores to use.", kTooFewCores);
  if (threads > 0) cores.resize(threads);
  else if (slowest < 0.7 * speed[cores.front()])
    while (speed[cores.back()] == slowest) cores.pop_back();
  std::sort(cores.begin(), cores.end());
  CPU_ZERO(&set);
  for (int core : cores) CPU_SET(core, &set);
  require(sched_setaffinity(0, sizeof set, &set) == 0, "Cannot keep to the cores " + joined(cores) + ".");
  return cores;
}

static long peak_kib() {
  std::ifstream status("/proc/self/status");
  long kib = 0;
  for (string word; status >> word && !(word == "VmHWM:" && status >> kib);) continue;
  return kib;
}

struct Input {
  runtime::TensorInfo info;
  std::ifstream file;
  vector<char> values;
  bool varies;
  int fed_by;
};

int main(int argc, char** argv) {
  std::map<string, string> flags = {
      {"--model_path", "model.pte"}, {"--inputs", ""},        {"--output_file", ""},
      {"--num_executions", "1"},     {"--cpu_threads", "-1"}, {"--method_name", "forward"},
      {"--print_output", "none"},    {"--etdump_path", kStandIn ? "model.etdump" : ""}};
  if (!kStandIn) flags.insert({{"--report", ""}, {"--each", ""}, {"--feeds", ""}});
  for (int at = 1; at < argc; at += 2) {
    require(flags.count(argv[at]) && at + 1 < argc, string("Unknown flag or no value: ") + argv[at]);
    flags[argv[at]] = argv[at + 1];
  }
  const size_t iterations = std::stoul(flags["--num_executions"]);
  const bool each = !flags["--each"].empty();
  const string name = flags["--method_name"], etdump = flags["--etdump_path"];

  const vector<int> cores = pin_to_cores(std::stoi(flags["--cpu_threads"]));
  auto* pool = extension::threadpool::get_threadpool();
  require(pool && pool->_unsafe_reset_threadpool(cores.size()), "Cannot start the threads.");

  auto* tracer = etdump.empty() ? nullptr : new etdump::ETDumpGen;
  const auto opened = Clock::now();
  extension::Module module(flags["--model_path"], extension::Module::LoadMode::File,
                           std::unique_ptr<runtime::EventTracer>(tracer));
  check(module.load(runtime::Program::Verification::Minimal), "Reading the .pte", kNotLoaded);
  check(module.load_method(name), "Loading of method " + name, kNotLoaded);
  const double load_ms = ms_since(opened);
  runtime::Method& method = **module.method(name);

  const vector<string> paths = split(flags["--inputs"]), feeds = split(flags["--feeds"]);
  require(paths.size() == method.inputs_size(), "It takes " + to_string(method.inputs_size()) + " inputs.", kMisfit);
  vector<Input> inputs;
  for (size_t n = 0; n < paths.size(); ++n) {
    auto info = method.method_meta().input_tensor_meta(n);
    require(info.ok(), "Its input " + to_string(n) + " is not a tensor.", kMisfit);
    std::ifstream file(paths[n], std::ios::binary | std::ios::ate);
    const size_t held = file.tellg(), bytes = info->nbytes();
    require(held == bytes || (each && held == bytes * iterations),
            "Its input " + to_string(n) + " takes " + to_string(bytes) + " bytes.", kMisfit);
    file.seekg(0);
    const int fed_by = n < feeds.size() ? std::stoi(feeds[n]) : -1;
    inputs.push_back({*info, std::move(file), vector<char>(bytes), held != bytes, fed_by});
  }
  vector<std::ofstream> files;
  for (size_t n = 0; n < method.outputs_size(); ++n) {
    require(method.get_output(n).isTensor(), "Its output " + to_string(n) + " is not a tensor.", kMisfit);
    files.emplace_back(flags["--output_file"] + "-" + to_string(n) + ".bin", std::ios::binary);
  }

  vector<double> times_ms;
  for (size_t iteration = 0; iteration < iterations; ++iteration) {
    // The memory plan reuses an input's place, so every iteration is given its inputs again.
    for (size_t n = 0; n < inputs.size(); ++n) {
      auto& [info, file, values, varies, fed_by] = inputs[n];
      if (varies || !iteration) require(!!file.read(values.data(), values.size()), "Cannot read " + paths[n]);
      aten::TensorImpl tensor(info.scalar_type(), info.sizes().size(), const_cast<int32_t*>(info.sizes().data()),
                              values.data(), const_cast<uint8_t*>(info.dim_order().data()));
      check(method.set_input(aten::Tensor(&tensor), n), "Setting input " + to_string(n));
    }
    const auto started = Clock::now();
    const runtime::Error error = method.execute();
    times_ms.push_back(ms_since(started));
    check(error, "Execution of method " + name);
    for (size_t n = 0; n < files.size() && (each || iteration + 1 == iterations); ++n) {
      const aten::Tensor& output = method.get_output(n).toTensor();
      files[n].write(output.const_data_ptr<char>(), output.nbytes());
    }
    for (Input& input : inputs) {
      if (input.fed_by < 0) continue;
      const aten::Tensor& output = method.get_output(input.fed_by).toTensor();
      require(output.nbytes() == input.values.size(), "A fed input is not of its output's size.", kMisfit);
      memmove(input.values.data(), output.const_data_ptr(), output.nbytes());
    }
  }
  for (std::ofstream& file : files) close(file, "an output");

  if (tracer) {
    const etdump::ETDumpResult dump = tracer->get_etdump_data();
    std::ofstream file(etdump, std::ios::binary);
    close(static_cast<std::ofstream&>(file.write(static_cast<const char*>(dump.buf), dump.size)), etdump);
  }
  if (kStandIn) {
    ET_LOG(Info, "Model loaded in %f ms.", load_ms);
    double total_ms = 0;
    for (size_t n = 0; n < iterations; total_ms += times_ms[n++])
      ET_LOG(Info, "Iteration %zu of %zu: %f ms", n + 1, iterations, times_ms[n]);
    ET_LOG(Info, "Model executed successfully %zu time(s) in %f ms.", iterations, total_ms);
  }
  if (!flags["--report"].empty()) {
    std::ofstream report(flags["--report"]);
    report << "{\"threads\":" << pool->get_thread_count() << ",\"cores\":[" << joined(cores)
           << "],\"load_ms\":" << to_string(load_ms) << ",\"peak_kib\":" << peak_kib()
           << ",\"iterations_ms\":[" << joined(times_ms) << "]}\n";
    close(report, flags["--report"]);
  }
}
