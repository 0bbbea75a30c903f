/**
 * Returns the path of the `redouble` executable for this platform.
 * @returns {string}
 */
function findBinary() {
  const packageName = `redouble-${process.platform}-${process.arch}`;
  try {
    return require.resolve(`${packageName}/redouble`);
  } catch (cause) {
    const remedy = "redouble runs on Linux and macOS, on x64 and arm64, and needs its optional dependencies";
    throw new Error(`the package ${packageName} is not installed; ${remedy}`, { cause });
  }
}

module.exports = { findBinary };
