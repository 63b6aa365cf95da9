mod encoding;
mod levels;
mod manual;
mod rules;
