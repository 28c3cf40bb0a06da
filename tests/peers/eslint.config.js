import js from "@eslint/js";
import globals from "globals";

const nodeScripts = ["benches/**", "examples/**", "tests/**"];

export default [
  js.configs.recommended,
  { files: nodeScripts, languageOptions: { globals: globals.node } },
  { ignores: nodeScripts, languageOptions: { globals: globals.browser } },
];
