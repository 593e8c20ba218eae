// The flags that name a compile's files and device, as in compiler/flags.inc but with no column for the cache's key:
// the compiler is given the files' contents, and keys those.
HEXANE_FILE_FLAG(Path, output, {}, "-o,--output", "FILE", "The package; by default the model's name with .hxn")
HEXANE_FILE_FLAG(std::vector<Path>, calibration_paths, {}, "--calib,--input-list", "PATH",
                 "Typical inputs: an image or array, a folder of them, or an input list; for a language model, text or none")
HEXANE_FILE_FLAG(Path, labels_file, {}, "--labels", "FILE", "The classes' names: lines, CSV, JSON or YAML")
HEXANE_FILE_FLAG(std::string, device, "", "--device", "DEVICE",
                 "What --soc auto asks: local, adb[:SERIAL] or ssh:HOST; by default local if there is an NPU, else adb")
HEXANE_FILE_FLAG(std::string, serial, "", "-s,--serial", "SERIAL", "The same as --device adb:SERIAL")
#undef HEXANE_FILE_FLAG
