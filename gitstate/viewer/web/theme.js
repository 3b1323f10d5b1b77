// The switch between light and dark, which the browser remembers where it lets a page do so.

const KEY = "gitstate.theme";

export function switchThemeWith(element) {
  const { style } = document.documentElement;
  style.colorScheme = withStorage((storage) => storage.getItem(KEY)) ?? "";
  element.onclick = () => {
    const prefersDark = matchMedia("(prefers-color-scheme: dark)").matches;
    const isDark = style.colorScheme ? style.colorScheme === "dark" : prefersDark;
    style.colorScheme = isDark ? "light" : "dark";
    withStorage((storage) => storage.setItem(KEY, style.colorScheme));
  };
}

function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    return null;
  }
}
