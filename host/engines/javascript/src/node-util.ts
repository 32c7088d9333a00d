// In place of Node.js's `util`, in which object-inspect looks for a symbol.

export const inspect = {};
